import json
import shutil
import stat
import zipfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from cas_core import open_study
from cas_core.errors import CasError
from cas_core.estimates.history import keep_history
from cas_core.estimates.labels import give_label
from cas_core.study.archive import open_archive
from cas_core.study.pictures import Gallery, pixels_of, thumbnails
from cas_core.study.reader import read_study
from cas_core.study.workspace import scratch_folder
from tests.support.studies import NEW_DOMAIN, write_study

SMALL = {"classes": 3, "domains": ("a", "b", "c"), "learners": 2, "widths": (64, 64)}
MANIFEST = {"mine/study.json": json.dumps({"format_version": 1})}


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def zipped(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


def test_a_study_opens_whole_elsewhere(cas, demo_workspace, workspace, tmp_path):
    there, archive = ("--workspace", demo_workspace.path), tmp_path / "study.zip"
    assert cas("export", "demo", "-o", archive, *there).status == 0
    assert "'demo'" in cas("import", archive).err
    assert contents(workspace.study("demo").path) == contents(demo_workspace.study("demo").path)
    assert "already a study 'demo'" in cas("import", archive, "--study", "DEMO").mistake

    cas("export", "demo", "-o", archive, "--no-weights", *there)
    cas("import", archive, "--study", "light")
    assert not list(workspace.study("light").path.rglob("weights*"))
    assert cas("rank", "light", "--json").json == cas("rank", "demo", "--json", *there).json


def test_labels_references_and_history_travel(cas, workspace, tmp_path):
    write_study(workspace, **NEW_DOMAIN)
    study = read_study(workspace, "planted")
    learner = study.learners[0]
    give_label(study, learner, "camera", learner.predictions("camera").ids[0], None)
    keep_history(read_study(workspace, "planted"), "camera")
    cas("export", "planted", "-o", tmp_path / "study.zip", "--no-weights")
    cas("import", tmp_path / "study.zip", "--study", "copy")
    for part in ("labels", "references", "history"):
        original, copy = (contents(workspace.study(x).path / part) for x in ("planted", "copy"))
        assert copy == original != {}
    original, copy = (open_study(name).advice("camera") for name in ("planted", "copy"))
    assert (copy["basis"], copy["accuracy"]) == ("estimated", original["accuracy"])


def test_thumbnails_stand_in_for_the_data_set(cas, demo_workspace, workspace, tmp_path):
    archive = tmp_path / "study.zip"
    cas("export", "demo", "-o", archive, "--thumbnails", "--workspace", demo_workspace.path)
    cas("import", archive)
    original, copy = (read_study(each, "demo") for each in (demo_workspace, workspace))
    seen = []
    for study in (original, copy):
        learner = study.learners[0]
        seen.append(pixels_of(Gallery(study, [learner], "street", 1).pictures(), learner))
    assert 0 < np.abs(seen[0].astype(int) - seen[1]).mean() < 4
    assert thumbnails(copy, learner, "printed", learner.sample("printed").ids[:3])
    assert "does not know where the images" in cas("extend", "demo", "--ratio", 2).mistake

    # They travel on only when they are asked for.
    for name, flags in (("bare", ()), ("again", ("--thumbnails",))):
        cas("export", "demo", "-o", archive, *flags)
        cas("import", archive, "--study", name)
        assert workspace.study(name).thumbnails_path.exists() == bool(flags)
    bare = read_study(workspace, "bare")
    with pytest.raises(CasError, match="does not know where"):
        bare.image_reader(bare.catalogs[0])


def test_a_failed_export_keeps_the_earlier_file(cas, workspace, tmp_path):
    write_study(workspace, **SMALL, pictures=True)
    shutil.rmtree(workspace.path / "pictures" / "planted" / "2")
    archive = tmp_path / "out" / "study.zip"
    cas("export", "planted", "-o", archive)
    before = contents(archive.parent)
    assert "is missing" in cas("export", "planted", "-o", archive, "--thumbnails").mistake
    assert contents(archive.parent) == before


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (MANIFEST | {"mine/../../out.json": "{}"}, "leads out of the study"),
        (MANIFEST | {"mine\\..\\..\\out.json": "{}"}, "leads out of the study"),
        (MANIFEST | {"/mine/out.json": "{}"}, "leads out of the study"),
        (MANIFEST | {"mine/C:out.json": "{}"}, "leads out of the study"),
        (MANIFEST | {f"mine/{'a/' * 1500}x.json": "{}"}, "lies too deep"),
        (MANIFEST | {link("mine/learners"): ".."}, "is a link"),
        (MANIFEST | {"mine/./edits.json": "{}", "mine/edits.json": "{}"}, "twice"),
        (MANIFEST | {"mine/big.json": " " * 2_000_000}, "unpacks to 2.0 MB"),
        (MANIFEST | {f"mine/{n}.json": "" for n in range(300)}, "the limit is 0.001 GB"),
        (MANIFEST | {"mine/learners/a/learner.json": "{"}, "mine/learners/a/learner.json"),
        (MANIFEST | {"yours/study.json": "{}"}, "holds 2 studies"),
        ({"notes.txt": "hello"}, "holds no studies"),
        ({"mine/study.json": '{"format_version": 99}'}, "has format 99"),
        ({"mine/study.json": "oops"}, "damaged file, mine/study.json"),
        ({"my $tudy/study.json": MANIFEST["mine/study.json"]}, "--study"),
    ],
)
def test_a_bad_archive_leaves_nothing_behind(cas, workspace, tmp_path, members, cause):
    archive = zipped(tmp_path / "bad.zip", members)
    assert cause in cas("import", archive, "--max-gb", 0.001).mistake
    assert set(tmp_path.rglob("*")) <= {archive, workspace.path, workspace.path / "studies"}


def test_files_that_are_no_archives(cas, workspace, tmp_path):
    whole = zipped(tmp_path / "a.zip", MANIFEST, zipfile.ZIP_STORED).read_bytes()
    for content in (b"", b"hello", whole[:-30], whole.replace(b"format", b"fOrmat")):
        (tmp_path / "a.zip").write_bytes(content)
        assert "is damaged, or is no archive" in cas("import", tmp_path / "a.zip").mistake
    packed = zipped(tmp_path / "a.zip", MANIFEST, zipfile.ZIP_BZIP2)
    assert "deflate" in cas("import", packed).mistake
    assert not contents(workspace.path)


def test_a_folder_zipped_by_hand(cas, workspace, tmp_path):
    study = write_study(workspace, **SMALL)
    kept = contents(study.path)
    for stray in (".DS_Store", "._study.json", "run.sh"):
        (study.path / stray).write_text("stray")
    cas("import", shutil.make_archive(tmp_path / "by hand", "zip", study.path))
    assert contents(workspace.study("by hand").path) == kept


def flip(content, position, bit=0):
    return content[:position] + bytes([content[position] ^ 1 << bit]) + content[position + 1 :]


@pytest.mark.acceptance
def test_no_flipped_bit_in_the_directory_loses_a_file(tmp_path):
    # An entry of 128 bytes is what one bit of the length before it can swallow exactly.
    members = MANIFEST | {f"mine/{'a' * 72}.json": "[1]", "mine/b.json": "[2]"}
    whole = zipped(tmp_path / "a.zip", members).read_bytes()
    expected = {Path(name).relative_to("mine"): text.encode() for name, text in members.items()}
    refused = 0
    for position, bit in product(range(whole.index(b"PK\x01\x02"), len(whole)), range(8)):
        (tmp_path / "a.zip").write_bytes(flip(whole, position, bit))
        try:
            with open_archive(tmp_path / "a.zip", 1) as archive:
                archive.unpack(tmp_path / "out")
            assert contents(tmp_path / "out") == expected, (position, bit)
        except CasError:
            refused += 1
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
    assert refused > 1000


@pytest.mark.parametrize(
    ("pattern", "position"),
    [("measurements/predictions-*", 9), ("measurements/effects-*", -2), ("*ing.json", 0)],
)
def test_a_damaged_file_is_neither_packed_nor_unpacked(cas, workspace, tmp_path, pattern, position):
    study = write_study(workspace, **SMALL)
    path = min(study.learners()[0].path.glob(pattern))
    path.write_bytes(flip(path.read_bytes(), position))
    assert f"{path} is damaged, and left out" in cas("export", "planted", "-o", tmp_path / "a").err
    cas("import", tmp_path / "a", "--study", "copy")
    sound = contents(study.path)
    del sound[path.relative_to(study.path)]
    assert contents(workspace.study("copy").path) == sound
    assert (
        path.name in cas("import", shutil.make_archive(tmp_path / "b", "zip", study.path)).mistake
    )


def test_what_a_killed_import_left_is_swept_but_not_one_at_work(cas, workspace, tmp_path):
    with scratch_folder(workspace, "import") as at_work:
        (workspace.studies_path / ".import-killed" / "mine").mkdir(parents=True)
        cas("import", zipped(tmp_path / "a.zip", MANIFEST))
        assert {path.name for path in workspace.studies_path.iterdir()} == {"mine", at_work.name}
