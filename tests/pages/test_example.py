"""The shipped examples, as a new user meets them."""

import re
import tarfile
from dataclasses import replace

import pytest

from cas_core.attention.cirl import twins_of
from cas_core.circuits.explanation import story_sentence
from cas_core.ranking.table import why_cas_misleads
from cas_core.report.cards import featured_fall
from cas_core.report.summary import Summary
from cas_core.runs.examples import example_pool, fold_runs, install_example, pack_path, ratio_run
from cas_core.runs.plans import wanted_pool
from cas_core.runs.runner import new_run
from cas_core.settings.pools import learner_specs
from cas_core.settings.requests import DIGITS_EXAMPLE, EXAMPLES, PACS_DOWNLOAD, PACS_EXAMPLE
from cas_core.study.concepts import concepts_file
from cas_core.study.files import write_record
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from pages.parts import activity
from tests.support.apps import figure, said, table
from tests.support.studies import write_study


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("example"))
    return read_study(workspace, install_example(workspace, PACS_EXAMPLE))


def test_the_packs_are_small_and_hold_no_image_of_pacs():
    assert sum(pack_path(name).stat().st_size for name in (*EXAMPLES, PACS_DOWNLOAD)) < 26e6
    for pack in (PACS_EXAMPLE, PACS_DOWNLOAD):
        with tarfile.open(pack_path(pack)) as files:
            names = files.getnames()
        assert all(name.endswith((".json", ".safetensors")) for name in names)
        assert not any("thumbnails" in name for name in names)


@pytest.mark.parametrize(
    ("name", "domain", "worst"),
    [(DIGITS_EXAMPLE, "street", "digit 3"), (PACS_DOWNLOAD, "sketch", "dog")],
)
def test_a_story_ships_whole_and_needs_no_network(workspace, name, domain, worst):
    summary = Summary(read_study(workspace, install_example(workspace, name)), domain)
    fall, (repair, objection) = featured_fall(summary), summary.repair
    assert fall.name == worst and "“" in story_sentence(fall)
    assert not objection and repair.gain.low > 0
    assert repair.classes["after"][fall.cls] > repair.classes["before"][fall.cls] + 0.2
    assert summary.report.evidence.objection is None  # so there is an estimate without labels
    assert all(
        concepts_file(summary.study, x, domain) for x in twins_of(summary.fold, summary.learner)
    )


def test_its_learners_are_those_that_rebuilding_it_trains(example):
    pool = example_pool("", PACS_EXAMPLE)
    runs = [*fold_runs(pool.replace(target=("none", "all"))), ratio_run(pool)]
    catalog = example.catalog(example.catalogs[0])
    planned = [
        x for run in runs for x in wanted_pool(example.folder, run, learner_specs(run), catalog)
    ]
    ours, theirs = (
        {(x.id.rpartition("-")[0], x.record.fold, x.record.spec.recipe) for x in models}
        for models in (planned, example.learners)
    )
    assert ours == theirs


def test_an_empty_workspace_opens_on_pictures_and_starts_no_run(run_page, workspace):
    app = run_page(workspace, "Data")
    assert app.sidebar.selectbox[0].value == DIGITS_EXAMPLE
    assert [button.label for button in app.sidebar.button] == ["Download PACS"]
    assert "Yann LeCun" in read_study(workspace, DIGITS_EXAMPLE).description
    assert "Li, Yang, Song" in said(run_page(workspace, "Overview", study=PACS_EXAMPLE))
    assert not (workspace.path / "runs").exists()
    write_study(workspace, "mine", classes=3, learners=1)
    assert run_page(workspace, "Data").sidebar.selectbox[0].value == "mine"


def test_the_digits_are_whole_and_their_weights_give_their_predictions(cas, workspace):
    from cas_core.engine.loaded import Loaded
    from cas_core.engine.measure import predict

    assert cas("example", DIGITS_EXAMPLE).status == 0
    assert "up to date" in cas("extend", DIGITS_EXAMPLE, "--units", "adapter").err
    learner = read_study(workspace, DIGITS_EXAMPLE).learners[0]
    shipped = learner.predictions("street").logits
    (what,) = (x for x in learner.files if (x.kind, x.images.domain) == ("predictions", "street"))
    predict(Loaded(workspace.path, DIGITS_EXAMPLE, learner.id), what, lambda done, total: None)
    afresh = read_study(workspace, DIGITS_EXAMPLE).learners[0].predictions("street").logits
    assert afresh is not shipped and afresh == pytest.approx(shipped, abs=0.02)


def test_the_tour_survives_making_its_repair(run_page, workspace, workers_in_process):
    app = run_page(workspace, "Repair", tour=1, domain="street", cls="digit 3")
    (make,) = (each for each in app.button if each.label == "Make the repaired model")
    assert not make.click().run().exception
    (made,) = (x for x in read_study(workspace, DIGITS_EXAMPLE).learners if x.record.repaired)
    app = run_page(workspace, "Repair", tour=1, domain="street", cls="digit 3", learner=made.id)
    assert "The chart shows what it does for digit 3" in said(app, "say")


def test_one_button_starts_the_download_and_its_failure_is_named(run_page, workspace, monkeypatch):
    # The run is recorded as starting, and this test plays its part.
    runs = []
    monkeypatch.setattr(activity, "start_run", lambda at, *asked: runs.append(new_run(at, asked)))
    app = run_page(workspace, "Attention", study=PACS_EXAMPLE)
    (button,) = app.sidebar.button
    assert "pacs-download is being set up" in said(button.click().run(), "finding")
    (run,) = runs
    assert run.record().requests[0].verb == "download-pacs"
    ended = {"state": "failed", "message": "Could not download it."}
    write_record(run.record_path, run.record().model_copy(update=ended))
    assert said(app.run(), "warning") == "Could not download it."
    app.button[0].click().run()
    write_study(workspace, "pacs-download", classes=3, learners=3, waiting=3)
    app = run_page(workspace, "Overview", study="pacs-download")
    assert "first model is on its way" in said(app, "finding")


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
    assert said(app, "finding").startswith("The model to take is CORAL · dinov2_small")
    assert "attention heads" in said(app, "note")
    assert table(app, "ranking").notna().all(axis=None)
    pool = example.fold("sketch").pools[0]
    resnets = tuple(x for x in pool.learners if x.spec.backbone.startswith("resnet"))
    assert "width" in why_cas_misleads(example, replace(pool, learners=resnets))


def test_the_commands_read_it(cas, tmp_path):
    assert cas("example").status == 0
    assert "already" in cas("example").mistake
    beyond = cas(
        "matrix", PACS_EXAMPLE, read_study(Workspace.find(), PACS_EXAMPLE).learners[0].id, "--k", 99
    )
    assert beyond.mistake.endswith("units per layer that were measured. Choose a smaller K.")
    rows = cas("backtest", PACS_EXAMPLE, "--json").json
    assert sum(row["score"] == "cka" and row["spearman"] is not None for row in rows) == 4
    assert cas("report", PACS_EXAMPLE, "-o", tmp_path / "report.html").status == 0


def test_every_slider_moves_its_numbers(run_page, example):
    erm = next(x for x in example.learners if x.spec.ratio == 16)
    settings = ({"r": 16}, {"r": 4}, {"r": 4, "k": 20}, {"r": 4, "epsilon": 1e-3})
    apps = [run_page(example.workspace, "Tune", learner=erm.id, **each) for each in settings]
    assert len({tuple(figure(app, "ranking")["data"][0]["x"]) for app in apps}) == 4


def test_the_example_has_mistakes_but_no_repair(run_page, example):
    app = run_page(example.workspace, "Mistakes", domain="sketch")
    assert re.match(r"On sketch, .* takes [\d,]+ of [\d,]+ images", said(app, "finding"))
    assert "ships without images" in said(app, "notice")
    assert "needs the model's weights" in said(run_page(example.workspace, "Repair"), "finding")
