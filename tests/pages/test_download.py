"""`cas download-pacs`, against a stand-in for the hub."""

import shutil
import time

import pytest

from cas_core.errors import CasError
from cas_core.ranking.cautions import cautions
from cas_core.runs.examples import IMAGES, plan_download, unpack
from cas_core.runs.jobs import check_images, unfinished
from cas_core.settings.requests import DIGITS_EXAMPLE, DownloadPacsRequest
from cas_core.study.reader import read_study
from tests.support.apps import said
from tests.support.datasets import write_parquet
from tests.support.hub import stand_in_hub
from tests.support.images import write_shapes

DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")


def hub_of(images, folder):
    rows = [
        {"path": file, "domain": file.parts[-3], "label": file.parts[-2]}
        for file in sorted(images.glob("*/*/*"))
    ]
    parquet = write_parquet(folder / "pacs.parquet", images, rows, ["label"])
    return stand_in_hub("flwrlabs/pacs", parquet, folder / "hub")


@pytest.fixture
def look_alike(tmp_path):
    return write_shapes(tmp_path / "images", DOMAINS, CLASSES, per_class=5, size=16)


def test_on_the_same_files_nothing_is_measured_and_what_is_lost_comes_back(
    workspace, tmp_path, monkeypatch
):
    # The digits stand in for PACS: theirs is the one pack whose images are at hand.
    monkeypatch.setattr("cas_core.runs.examples.PACS_DOWNLOAD", DIGITS_EXAMPLE)
    unpack(DIGITS_EXAMPLE, tmp_path / "pack")
    with hub_of(tmp_path / "pack" / IMAGES, tmp_path):
        wanted = plan_download(workspace, DownloadPacsRequest(), lambda stage: None)
        study = read_study(workspace, "pacs-download")
        assert len(wanted) == 4 and unfinished(study.folder, wanted) == []
        check_images(workspace, study.name, study.catalog(study.catalogs[0]), lambda stage: None)
        assert not any("may include" in each for x in study.learners for each in cautions(x))

        study.learners[0].folder.weights_path.unlink()
        study.folder.edits_path.write_text('{"default_setting": {"k": 7}}')
        plan_download(workspace, DownloadPacsRequest(), lambda stage: None)
    assert unfinished(study.folder, wanted) == []
    assert read_study(workspace, "pacs-download").default_setting.k == 7


def test_on_another_copy_the_models_need_no_training_and_are_marked(
    workspace, look_alike, tmp_path
):
    with hub_of(look_alike, tmp_path):
        wanted = plan_download(workspace, DownloadPacsRequest(), lambda stage: None)
        assert plan_download(workspace, DownloadPacsRequest(), lambda stage: None) == wanted
    study = read_study(workspace, "pacs-download")
    jobs = unfinished(study.folder, wanted)
    assert [job.untrained for job in jobs] == [False] * 2
    assert all("effects" in {what.kind for what in job.missing} for job in jobs)
    assert {(x.spec.backbone, x.objective, x.target) for x in study.learners} == {
        ("resnet18", "erm", "sketch"),
        ("resnet18", "cirl", "sketch"),
    }
    assert all("may include training images" in cautions(x)[0] for x in study.learners)


def test_other_data_is_refused_and_leaves_no_study(workspace, look_alike, tmp_path):
    for folder in look_alike.glob("*/dog"):
        shutil.rmtree(folder)
    with hub_of(look_alike, tmp_path), pytest.raises(CasError, match="is not PACS"):
        plan_download(workspace, DownloadPacsRequest(), lambda stage: None)
    assert workspace.study_names() == []


@pytest.mark.acceptance
def test_on_pacs_they_give_mistakes_crops_and_maps(cas, run_page, workspace, pacs, tmp_path):
    with hub_of(pacs, tmp_path):
        started = time.monotonic()
        assert cas("download-pacs").status == 0
    seconds = time.monotonic() - started
    ranking = cas("rank", "pacs-download", "--json").json
    assert all(row["target_accuracy"] > 0.4 and row["cas"] for row in ranking)
    asked = ("dog", "--domain", "sketch", "--units", "backbone", "--json")
    assert cas("explain", "pacs-download", *asked).json["units"]
    for page in ("Overview", "Mistakes", "Circuits", "Attention"):
        app = run_page(workspace, page)
        assert "without images" not in said(app) and said(app, "finding")
    print(f"Measured in {seconds:.0f} s.")
