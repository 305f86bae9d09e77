"""Every page on a study that holds nothing but models from elsewhere."""

import pytest
import torch

import cas_core
from pages.parts.links import page_files
from tests.support.apps import said
from tests.support.checkpoints import CHEAP, trained_elsewhere
from tests.support.images import write_shapes


@pytest.mark.acceptance
def test_every_page_shows_them_and_none_calls_them_erm(
    cas, run_page, workspace, workers_in_process, tmp_path, monkeypatch
):
    shapes = write_shapes(tmp_path / "shapes", per_class=6)
    model = trained_elsewhere(shapes, steps=3)
    torch.save(model.state_dict(), tmp_path / "saved.pt")
    flags = ("--backbone", "convnet", "--data", shapes, "--target", "c", *CHEAP)
    assert cas("add-model", "s", tmp_path / "saved.pt", *flags).status == 0
    alone = run_page(workspace, "Overview", study="s", domain="none")
    assert "accurate on its source domains" in said(alone, "finding")
    assert "may include training images" in said(alone)
    assert cas("circuits", "s").status == 0
    cheap = {"mode": "linear", "extraction": {"images_per_class": 2, "k_max": 4}}
    sites = ["encoder.stem.3", "encoder.block3"]
    study = cas_core.add_model("s", model, sites, name="live", target="c", image_size=32, **cheap)

    for learner in study.ranking(k=2)["learner"]:
        for page in page_files().keys() - {"Runs"}:
            app = run_page(workspace, page, study="s", learner=learner, k=2)
            assert said(app, "finding"), page
            assert "ERM" not in said(app), page
            if page == "Ranking":
                assert "may include training images" in said(app)
