"""Listing, renaming, deleting and locating, through the command line."""

import io
import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cas_core.runs.runner import new_run, requests_of
from cas_core.settings.requests import AssessRequest
from cas_core.study.files import write_record
from cas_core.study.progress import runs_of
from cas_core.study.workspace import Workspace, study_name_like
from tests.support.images import write_shapes
from tests.support.runs import stamps


def test_studies_are_listed_even_when_one_cannot_be_opened(cas, finished, workspace):
    shutil.copytree(finished.path, workspace.study("later").path)
    workspace.study("later").manifest_path.write_text('{"format_version": 9}')
    later, own = cas("list", "--json").json
    assert "format 9" in later["reason"]
    assert (own["trained"], own["domains"], own["last_run"]) == (2, ["a", "b", "c"], "done")
    assert "not found" in cas("list").out


def test_a_renamed_study_keeps_its_results_images_and_runs(cas, finished, workspace):
    ranking = cas("rank", "s", "--k", 2, "--json").json
    assert cas("rename", "s", "new name").status == 0
    assert cas("rank", "new name", "--k", 2, "--json").json == ranking
    assert [(s["study"], s["images"]) for s in cas("list", "--json").json] == [("new name", True)]
    assert "--study 'new name'" in cas("runs", "--json").json[0]["commands"][0]


@pytest.mark.parametrize("name", ["../out", "/tmp/out", "a/b", "..", ".hidden", "", "a\\b", "T"])
def test_a_name_can_neither_leave_the_workspace_nor_replace_a_study(cas, finished, workspace, name):
    shutil.copytree(finished.path, workspace.study("t").path)
    before = stamps(workspace.path / "studies")
    assert repr(name.lower()) in cas("rename", "s", name).mistake
    assert stamps(workspace.path / "studies") == before


@pytest.mark.parametrize(("typed", "left"), [("y\n", []), ("n\n", ["s"]), ("", ["s"])])
def test_deleting_asks_first(cas, tiny_run, finished, workspace, monkeypatch, typed, left):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert cas("delete", "s").status == (0 if typed else 2)
    assert workspace.study_names() == left
    assert [run["study"] for run in cas("runs", "--json").json] == left
    assert cas("data", "check", tiny_run.data).status == 0


def test_a_strangers_study_reads_only_the_folder_that_is_confirmed(
    cas, tiny_run, finished, workspace, tmp_path
):
    shutil.copytree(finished.path, workspace.study("theirs").path)
    assert "images" in cas("extend", "theirs", "--k", 8).mistake
    other = write_shapes(tmp_path / "other", classes=("bar", "dot"), per_class=5, seed=1)
    assert "does not hold the images" in cas("locate", "theirs", other).mistake
    assert "a, b, c" in cas("locate", "theirs", tiny_run.data).err
    assert all(study["images"] for study in cas("list", "--json").json)


@pytest.mark.parametrize("number", range(5))
def test_it_is_located_whichever_file_changed(cas, tiny_run, finished, tmp_path, number):
    moved = shutil.copytree(tiny_run.data, tmp_path / "moved")
    (moved / f"a/bar/00{number}.png").unlink()
    (moved / f"c/dot/00{number}.png").write_bytes(b"other")
    assert "a, b, c" in cas("locate", "s", moved).err


def test_a_learner_cannot_name_weights_outside_its_study(cas, finished):
    path = finished.learners()[0].record_path
    record = json.loads(path.read_text())
    record["spec"]["weights"] = "../../other/weights/x"
    path.write_text(json.dumps(record))
    assert len(cas("rank", "s", "--json").json) == 1


def test_the_cache_is_shown_and_trimmed(cas, finished, workspace):
    full = cas("cache", "--json").json
    trimmed = cas("cache", "--trim", (full["values"] + full["shards"] / 2) / 1e9, "--json").json
    assert 0 < trimmed["shards"] <= full["shards"] / 2
    assert cas("cache", "--clear", "--json").json["bytes"] == 0
    assert "not a number" in cas("cache", "--trim", "nan").mistake


def test_a_run_is_resumed_where_its_images_now_lie(cas, tiny_run, finished, workspace, tmp_path):
    for folder in (f"{tiny_run.data}/c", "/elsewhere/night"):
        run = new_run(workspace, [AssessRequest(study="s", folder=folder)])
        write_record(run.record_path, run.record().model_copy(update={"state": "cancelled"}))
    moved = shutil.copytree(tiny_run.data, tmp_path / "moved")
    assert cas("locate", "s", moved).status == 0
    outside, inside, first = (requests_of(run.record)[0] for run in runs_of(workspace, "s"))
    assert first == tiny_run.replace(data=str(moved))
    assert (inside.folder, outside.folder) == (str(moved / "c"), "/elsewhere/night")


@settings(derandomize=True, deadline=None)
@given(st.text(), st.integers(1, 90))
def test_a_suggested_name_is_never_refused(text, times):
    name = study_name_like(text * times)
    assert Workspace(Path()).study(name).name == study_name_like(name) == name


@pytest.mark.parametrize("name", ["catalog.json", "images.json"])
def test_a_missing_catalog_is_named_and_written_again(
    cas, give, tiny_run, finished, tmp_path, name
):
    (path,) = finished.path.glob(f"catalogs/*/{name}")
    ranking, learner = cas("rank", "s", "--k", 2, "--json").json, finished.learners()[0].id
    path.unlink()
    output = ("-o", tmp_path / "out.safetensors")
    for command in (
        ("export", "s", *output),
        ("report", "s", "--no-images", *output),
        ("export-model", "s", learner, *output),
        ("extend", "s", "--k", 8),
        ("rank", "s"),
        ("backtest", "s"),
        ("matrix", "s", learner, "--k", 2),
        ("assess", "s", f"{tiny_run.data}/c", "--name", "again"),
    ):
        outcome = cas(*command)
        unneeded = name == "images.json" and outcome.status == 0
        assert unneeded or re.search("is missing[.:]", outcome.err), (command, outcome.err)
    assert give(tiny_run).status == 0
    assert cas("rank", "s", "--k", 2, "--json").json == ranking
