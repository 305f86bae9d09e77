"""The shipped example, as a new user meets it."""

import zipfile
from dataclasses import replace

import pytest

from cas_core.analysis.models.lead import UNEVEN_WIDTHS, why_cas_misleads
from cas_core.jobs.execution.runner import new_run
from cas_core.jobs.planning.example import (
    ARCHIVE,
    example_pool,
    fold_runs,
    install_example,
    ratio_run,
)
from cas_core.jobs.planning.runs import run_wishes
from cas_core.spec.requests.shipped import EXAMPLE
from cas_core.store.workspace import Workspace
from cas_core.study.reader import read_study
from pages.parts.shell import activity
from tests.support.apps import said, table
from tests.support.browser import Visitor, serving
from tests.support.studies import write_study


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("example"))
    return read_study(workspace, install_example(workspace))


def test_it_is_small_and_holds_only_numbers():
    assert ARCHIVE.stat().st_size < 15e6
    names = [name.rpartition("/")[2] for name in zipfile.ZipFile(ARCHIVE).namelist()]
    kinds = {name.partition("-")[0] for name in names if name.endswith(".safetensors")}
    assert kinds == {"predictions", "effects", "sufficiency", "summary"}


def test_its_learners_are_those_that_rebuilding_it_trains(example):
    pool = example_pool("", EXAMPLE)
    runs = [*fold_runs(pool.replace(target=("none", "all"))), ratio_run(pool)]
    catalog = example.catalog(example.catalogs[0])
    planned = {wanted.id for run in runs for wanted in run_wishes(run)(catalog)}
    assert planned == {learner.id for learner in example.learners}


def test_an_empty_workspace_shows_it_and_starts_the_demo_once(run_page, workspace, monkeypatch):
    # The run is recorded as starting, and this test plays its part.
    monkeypatch.setattr(activity, "start_run", lambda found, *requests: new_run(found, requests))
    run_page(workspace, "Data")
    app = run_page(workspace, "Overview")
    assert len(list(workspace.runs_path("demo").glob("*/run.json"))) == 1
    assert said(app, "finding").startswith("For sketch, take ")
    assert "Measured on" in said(app)
    assert "Li, Yang, Song and Hospedales" in said(app)
    assert app.get("progress")

    demo = run_page(workspace, "Overview", study="demo")
    assert "first model is being trained" in said(demo, "finding")
    write_study(workspace, "demo", classes=3, learners=3, waiting=3)
    assert "first model is being trained" in said(demo.run(), "finding")
    write_study(workspace, "demo", classes=3, learners=3, waiting=2)
    assert "For sketch, take" in said(demo.run(), "finding")
    assert run_page(workspace, "Data").sidebar.selectbox[0].value == EXAMPLE
    write_study(workspace, "mine", classes=3, learners=1)
    assert run_page(workspace, "Data").sidebar.selectbox[0].value == "mine"


@pytest.mark.parametrize(
    ("page", "view"),
    [("Data", ""), ("Drift", ""), ("Circuits", "Sufficiency"), ("Attention", "")],
)
def test_views_that_need_images_say_so(run_page, example, page, view):
    app = run_page(example.workspace, page, view=view, k=40, r=2)
    assert not {"Measure more", "Train this one"} & {button.label for button in app.button}
    assert "--k" not in said(app)
    app = run_page(example.workspace, page, view=view)
    assert "ships without images" in said(app, "notice")
    assert not said(app, "warning")


def test_its_ranking_does_not_crown_the_first_by_cas(run_page, example):
    app = run_page(example.workspace, "Ranking", target="sketch")
    assert said(app, "finding").startswith("CAS is no guide to these 13 models. The model to take")
    assert "attention heads" in said(app, "note") and "is first" not in said(app)
    shown = table(app, "ranking")
    assert "recommended" in shown and shown.notna().all(axis=None)
    pool = example.fold("sketch").pools[0]
    resnets = tuple(x for x in pool.learners if x.spec.backbone.startswith("resnet"))
    assert why_cas_misleads(example, replace(pool, learners=resnets)) == UNEVEN_WIDTHS


def test_the_commands_read_it(cas, tmp_path):
    assert cas("example").status == 0
    assert "already" in cas("example").mistake
    beyond = cas("matrix", EXAMPLE, read_study(Workspace.find(), EXAMPLE).learners[0].id, "--k", 99)
    assert beyond.mistake.endswith("units per layer that were measured. Choose a smaller K.")
    rows = cas("backtest", EXAMPLE, "--json").json
    assert sum(row["score"] == "cka" and row["spearman"] is not None for row in rows) == 4
    assert cas("report", EXAMPLE, "-o", tmp_path / "report.html").status == 0


def test_in_a_browser_every_slider_moves(example, browser):
    with serving(example.workspace) as server:
        user = Visitor(browser).open(server.url(""))
        assert 80 < len(user.words_in_sight) <= 130
        user.follow("Tune")
        findings = [user.finding]
        findings += [user.nudge(name).finding for name in ("k", "epsilon")]
        findings.append(user.nudge("r", "End").finding)
        assert len(set(findings)) == 4
        assert "r = 16" in findings[-1]
        user.context.close()
