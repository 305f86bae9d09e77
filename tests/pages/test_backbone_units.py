"""The backbone's circuits in the pages."""

import pytest

from cas_core.circuits.similarity import similarity_matrix
from cas_core.settings.measurements import Setting
from cas_core.study.progress import runs_of
from cas_core.study.reader import read_study
from tests.support.apps import press, said, table
from tests.support.studies import plant_backbone, write_study

SMALL = {"learners": 1, "widths": (23, 29, 31)}


def planted(workspace, name="planted", **options):
    write_study(workspace, name, **SMALL | options)
    for learner in read_study(workspace, name).learners:
        plant_backbone(learner, widths=(64, 64, 64), drift={4: 0.9})
    return read_study(workspace, name).fold("sketch").learners[0]


def test_the_parameter_chooses_the_kind_and_no_ranking_follows_it(workspace, run_page):
    learner = planted(workspace, targets=("art", "sketch"))
    link = {"target": "sketch", "k": 8}
    assert said(run_page(workspace, "Drift", **link), "finding").startswith("dog drifts most")
    link["units"] = "backbone"
    app = run_page(workspace, "Drift", **link, first="art", second="sketch")
    assert said(app, "finding").startswith("horse drifts most")
    likeness = similarity_matrix(learner, "art", "sketch", Setting(k=8, units="backbone"))[4, 4]
    drift = table(app, "classes").set_index("class")["drift"]
    assert drift["horse"] == pytest.approx(1 - likeness)

    assert "CAS" not in said(run_page(workspace, "Tune", **link))
    ranking = said(run_page(workspace, "Ranking", **link))
    assert ranking == said(run_page(workspace, "Ranking", **link | {"units": "adapter"}))


def test_another_kind_of_unit_ends_the_chosen_ones(workspace, run_page):
    planted(workspace)
    app = run_page(workspace, "Circuits", k=8, unit="block0/neuron/1", pins="block0/neuron/2")
    app.segmented_control(key="bound-units").set_value("backbone").run()
    assert not said(app, "warning")
    assert table(app, "units")["label"].str.contains("/channel/").all()


def test_a_model_without_them_offers_to_measure_them(workspace, run_page, started):
    write_study(workspace, **SMALL)
    app = run_page(workspace, "Drift", units="backbone")
    assert "backbone's circuits on 'art' have not been measured" in said(app)
    press(app, "Measure the backbone's circuits")
    (request,) = runs_of(workspace, "planted")[0].record.requests
    assert (request.verb, request.values["units"]) == ("extend", "backbone")
