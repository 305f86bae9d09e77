import shutil

import pytest

from cas_core.data import decoding, files
from cas_core.data import scan as selection
from cas_core.data.catalog import COLUMNS, UNLABELLED
from cas_core.data.files import locate
from cas_core.data.scan import scan, scan_new_domain
from cas_core.errors import CasError
from cas_core.settings.measurements import DataOptions
from tests.support.datasets import DictMemory, rearrange
from tests.support.images import write_shapes


@pytest.fixture
def decoded(monkeypatch):
    calls, unpack = [], decoding.unpack
    monkeypatch.setattr(decoding, "unpack", lambda *given: (calls.append(1), unpack(*given))[1])
    return calls


def test_the_catalog_counts_and_orders_its_images(plain):
    catalog = plain.catalog
    assert tuple(catalog.images) == COLUMNS
    assert catalog.domains == ("Real World", "café")
    assert catalog.classes == ("alarm clock", "dog", "train")
    assert (catalog.counts == 5).all(axis=None)
    assert catalog.images.set_index(["domain", "label", "id"]).index.is_monotonic_increasing


def test_a_domain_does_not_depend_on_another(shapes):
    before = scan(shapes).catalog
    write_shapes(shapes, ["b"], ["bar", "extra"], per_class=3, size=8, seed=1)
    shutil.copy(shapes / "a/dot/000.png", shapes / "b/dot/copy.png")
    after = scan(shapes).catalog
    assert after.fingerprints["a"] == before.fingerprints["a"]
    assert after.fingerprints["b"] != before.fingerprints["b"]
    assert "a: no images of 'extra'." in after.notes
    assert any(note.startswith("b: fewer than 8 images of 'extra'") for note in after.notes)


def test_spellings_of_a_class_are_one_class(top):
    for domain, name in zip("abc", ["Alarm_Clock", "alarm clock", "Alarm_Clock"], strict=True):
        write_shapes(top, [domain], [name, "-1", "1"], per_class=1, size=8)
    catalog = scan(top, DataOptions(classes=("alarm clock", "-1", "1"))).catalog
    assert catalog.classes == ("-1", "1", "Alarm_Clock")
    assert "'Alarm_Clock', 'alarm clock' are one class, named 'Alarm_Clock'." in catalog.notes


@pytest.mark.parametrize("domains", ["abc", "a"])
def test_classes_that_every_domain_keeps_apart_stay_apart(top, domains):
    write_shapes(top, domains, classes=["x y", "x_y"], per_class=1, size=8)
    assert scan(top).catalog.classes == ("x y", "x_y")


def test_options_choose_and_only_the_chosen_are_decoded(top, decoded):
    write_shapes(top, per_class=10, size=8)
    options = DataOptions(domains=("C", "a"), classes=("ring", "bar"), max_per_class=5)
    images = scan(top, options).catalog.images
    assert len(decoded) == 40
    assert images.groupby(["domain", "label", "split"]).size().to_dict() == {
        (domain, label, split): count
        for domain in "ac"
        for label in ("bar", "ring")
        for split, count in (("train", 4), ("val", 1))
    }
    assert set(scan(top, DataOptions(max_per_class=1)).catalog.images["split"]) == {"train"}


def test_wrong_choices_are_named(plain):
    with pytest.raises(CasError, match="Did you mean 'dog'"):
        scan(plain.root, DataOptions(classes=("dogs", "train")))
    assert scan(plain.root, DataOptions(domains=("café",))).catalog.domains == ("café",)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [(selection, "MAX_CLASSES", "--class"), (files, "MAX_IMAGES", "too many files")],
)
def test_limits_are_refused_before_decoding(plain, monkeypatch, decoded, module, limit, message):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(CasError, match=message):
        scan(plain.root)
    assert not decoded


def test_a_domain_without_a_usable_image_is_named(top):
    write_shapes(top, per_class=1, size=8)
    for file in top.glob("c/*/*"):
        file.write_text("not an image")
    assert "c: left out, as none of its images is usable." in scan(top).catalog.notes
    for file in top.glob("*/*/*"):
        file.write_text("not an image")
    with pytest.raises(CasError, match=r"No image in .* is usable"):
        scan(top)


def test_only_new_and_changed_files_are_decoded_again(shapes, decoded):
    memory = DictMemory()
    (shapes / "a/bar/bad.png").write_text("no")
    first = scan(shapes, memory=memory).catalog
    assert (len(decoded), len(memory)) == (61, 6)
    assert scan(shapes, memory=memory).catalog.key == first.key
    assert len(decoded) == 61
    write_shapes(shapes, ["a"], ["bar", "new"], per_class=1, size=9)
    changed = scan(shapes, memory=memory).catalog
    assert len(decoded) == 63
    assert changed.key == scan(shapes).catalog.key != first.key


def test_an_interrupted_scan_keeps_its_work(shapes, decoded, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK", 4)
    memory, reports = DictMemory(), []

    def interrupt(done, total):
        if done > 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scan(shapes, memory=memory, progress=interrupt)
    assert len(decoded) == 14
    scan(shapes, memory=memory, progress=lambda *report: reports.append(report))
    assert len(decoded) == 60
    assert reports == sorted(reports) and reports[-1] == (60, 60)


def test_locate_takes_paths_as_they_are_typed(top, monkeypatch):
    monkeypatch.setenv("HOME", str(top.parent))
    assert locate("~/down") == locate(f' "{top}/" ') == top
    for typed in ("", str(top / "absent"), "a\0b", "hf://nameless"):
        with pytest.raises(CasError):
            locate(typed)
    with pytest.raises(CasError, match="no folder or file"):
        scan(top / "absent")


@pytest.mark.parametrize("template", ["wrap/{label}/{id}.png", "{split}/{label}/{id}.png"])
def test_a_new_domain_takes_the_known_classes(plain, top, template):
    rearrange(plain, top, template)
    catalog = scan_new_domain(top, "new", ["Alarm_Clock", "cat", "train"]).catalog
    assert catalog.counts.to_dict("index") == {"new": {"Alarm_Clock": 10, "train": 10}}
    assert len(catalog.problems) == 10
    assert "'dog' name none of the classes" in catalog.notes[0]


def test_a_flat_new_domain_has_no_labels(plain, top):
    with pytest.raises(CasError, match="holds no images"):
        scan_new_domain(top, "new", ["dog", "train"])
    rearrange(plain, top, "{id}.png")
    catalog = scan_new_domain(top, "new", ["dog", "train"]).catalog
    assert list(catalog.images["label"]) == [UNLABELLED] * 30
    assert (catalog.domains, catalog.classes, catalog.notes) == (("new",), (), ())


@pytest.mark.parametrize(("filed", "kept", "classes"), [(1, 19, ()), (20, 20, ("dog",))])
def test_loose_images_are_not_lost_to_one_class_folder(top, filed, kept, classes):
    write_shapes(top, ["."], ["dog"], per_class=filed, size=8)
    write_shapes(top, ["."], ["."], per_class=18, size=9)
    catalog = scan_new_domain(top, "new", ["cat", "dog"]).catalog
    assert (len(catalog.images), catalog.classes) == (kept, classes)
    assert len(catalog.images) + len(catalog.problems) == filed + 18
    assert ("lie loose" in " ".join(catalog.notes)) == (not classes)


def test_every_file_that_is_no_image_is_listed(shapes):
    for path in ("a/bar/scan.xyz", "a/bar/bare", "a/bar/notes.txt", "README.md", "c/bar/1.xyz"):
        (shapes / path).parent.mkdir(parents=True, exist_ok=True)
        (shapes / path).write_text("x")
    (shapes / "b/owl").mkdir()
    catalog = scan(shapes).catalog
    assert {problem.path: problem.reason for problem in catalog.problems} == {
        "a/bar/bare": "The name has no suffix, such as .png.",
        "a/bar/notes.txt": "The suffix .txt is no image's.",
        "a/bar/scan.xyz": "The suffix .xyz is no image's.",
        "b/owl": "The folder is empty.",
        "c/bar/1.xyz": "The suffix .xyz is no image's.",
    }
    assert catalog.notes[0].startswith("c: left out, as it holds no image.")
    assert len(scan_new_domain(shapes / "a", "new", ["bar", "dot", "ring"]).catalog.problems) == 3
    with pytest.raises(CasError, match=r"no images. 1 file was skipped. 'bar/1.xyz': The suffix"):
        scan_new_domain(shapes / "c", "new", ["bar", "dot"])
