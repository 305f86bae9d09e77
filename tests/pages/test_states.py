"""Every page, present or to come, has a helpful state for whatever is missing."""

import shutil

import pytest

from cas_core.study.workspace import Workspace
from pages.parts.links import page_files
from tests.support.apps import said
from tests.support.studies import FAILURE, write_study

SMALL = {"classes": 5, "learners": 2, "widths": (64, 64), "k_max": 64}
# The Runs page is about the workspace, and does not depend on the selection.
PAGES = [name for name in page_files() if name != "Runs"]
# These studies have too few models for a back-test.
WITHOUT_A_FINDING = {"Evidence": "No score can be back-tested"}
pytestmark = pytest.mark.usefixtures("asked_runs")
every_page = pytest.mark.parametrize("page", PAGES)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    found = Workspace(tmp_path_factory.mktemp("odd"))
    write_study(found, "half", **SMALL | {"learners": 3}, waiting=1, failed=1)
    write_study(found, "unstarted", **SMALL, waiting=2)
    write_study(found, "moved", **SMALL, pictures=True)
    shutil.move(found.path / "pictures" / "moved", found.path / "elsewhere")
    write_study(found, "silent", **SMALL, silent=True)
    return found


def assert_helpful(app, page, reason=None):
    """The page has a finding of its own or, where one is expected, the reason why it has none."""
    finding = said(app, "finding")
    assert finding and not finding.endswith(("cannot be shown.", "cannot be drawn."))
    if finding.endswith(("here yet.", "shown yet.", "drawn yet.")):
        expected = reason or WITHOUT_A_FINDING.get(page)
        assert expected and expected in said(app, "(say|note|notice)"), said(app)


def test_without_a_study(run_page, workspace, monkeypatch):
    monkeypatch.setenv("CAS_READ_ONLY", "1")  # or the example would be added
    app = run_page(workspace, "Drift")
    assert "no study" in said(app, "finding")
    assert "cas run" in app.code[0].value
    assert not workspace.study_names()


@every_page
def test_a_half_finished_study(run_page, odd, page):
    app = run_page(odd, page, study="half")
    assert "1 of 3 models is unfinished" in said(app, "notice")
    assert_helpful(app, page)


@every_page
def test_a_study_with_no_result_yet(run_page, odd, page):
    app = run_page(odd, page, study="unstarted")
    assert "2 of 2 models are unfinished" in said(app, "notice")
    assert_helpful(app, page, "Not trained yet")


@every_page
def test_moved_images_take_no_finding_away(run_page, odd, page):
    app = run_page(odd, page, study="moved")
    assert_helpful(app, page)
    if page in ("Data", "Mistakes"):
        assert "The images" in said(app)


@every_page
def test_empty_circuits(run_page, odd, page):
    app = run_page(odd, page, study="silent")
    assert_helpful(app, page)
    assert "drifts most" not in said(app)
    if page in ("Drift", "Circuits"):
        assert "circuits are empty" in said(app)


@every_page
def test_a_stale_link(run_page, odd, page):
    stale = {"target": "mars", "learner": "gone", "cls": "yeti", "k": "-3", "kernel": "x", "r": "y"}
    app = run_page(odd, page, study="moved", first="a", second="b", **stale)
    assert all(f"“{value}”" in said(app, "warning") for value in stale.values())
    assert_helpful(app, page)


def test_a_link_to_a_study_that_is_gone(run_page, odd):
    app = run_page(odd, "Drift", study="gone", learner="gone")
    assert "the study gone, which is not here" in said(app, "warning")


def test_a_failed_learner_is_shown_as_failed(run_page, odd):
    app = run_page(odd, "Ranking", study="half")
    assert f"IRM failed. {FAILURE}" in said(app, "warning")
    app = run_page(odd, "Drift", study="half")
    learners = app.selectbox(key="bound-learner")
    learners.select_index(learners.options.index("IRM (failed)")).run()
    assert FAILURE in said(app)


def test_a_damaged_file_is_named(run_page, workspace):
    study = write_study(workspace, **SMALL)
    damaged = study.learners()[0].measurement_paths()[0]
    damaged.write_bytes(b"oops")
    assert "activations on 'photo' of ERM" in said(run_page(workspace, "Ranking"), "warning")


def test_saying_where_moved_images_are(run_page, workspace, tmp_path):
    write_study(workspace, **SMALL, pictures=True)
    shutil.move(workspace.path / "pictures" / "planted", tmp_path / "new place")
    app = run_page(workspace, "Data")
    for folder, found in ((tmp_path, False), (tmp_path / "new place", True)):
        app.text_input[0].set_value(str(folder))
        app.button[0].click().run()
        assert ("does not hold the images" not in said(app)) == found
    assert any("<img" in element.proto.body for element in app.get("html"))


def test_a_missing_r_is_offered_as_a_run(run_page, odd, asked_runs):
    app = run_page(odd, "Drift", study="moved", r=8)
    assert "not been trained at r = 8, so r = 4 is shown" in said(app, "notice")
    next(button for button in app.button if button.label == "Train this one").click().run()
    assert [(request.ratio, len(request.learner)) for request in asked_runs] == [((8,), 1)]


@pytest.mark.parametrize("page", ["Ranking", "Drift"])
def test_a_k_beyond_the_table_is_never_clipped(run_page, workspace, page, asked_runs):
    write_study(workspace, **SMALL | {"k_max": 16})
    app = run_page(workspace, page, k=20)
    assert "K = 20 is beyond the 16 units" in said(app)
    next(button for button in app.button if button.label == "Measure more").click().run()
    assert [request.k for request in asked_runs] == [20]


def test_read_only_starts_nothing_and_shows_no_path(
    run_page, workspace, odd, asked_runs, monkeypatch
):
    monkeypatch.setenv("CAS_READ_ONLY", "1")
    run_page(workspace, "Overview")
    app = run_page(odd, "Data", study="moved", r=8)
    assert not (asked_runs or app.button or app.text_input)
    assert "not available" in said(app)
    assert str(odd.path) not in said(app)
