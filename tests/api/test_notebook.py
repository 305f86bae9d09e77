"""The example notebook, and `run` as a notebook or a script calls it."""

import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import cas_core
from tests.support.images import write_shapes
from tests.support.runs import stamps, tiny_request

NOTEBOOK = Path(__file__).parents[2] / "examples" / "folder_to_advice.ipynb"


@pytest.fixture
def notebook():
    return nbformat.read(NOTEBOOK, as_version=4)


@pytest.mark.acceptance
def test_its_cells_go_from_a_folder_to_advice_a_heatmap_and_a_circuit(
    notebook, workspace, workers_in_process, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in (each for each in notebook.cells if each.cell_type == "code"):
        assert not cell.outputs
        exec(cell.source, names)
    assert "models to do" in capsys.readouterr().err
    study, model = names["study"], names["model"]
    answers = study.predictions(model, "neon")
    assert names["advice"]["accuracy"] == (answers["predicted"] == answers["label"]).mean()
    assert np.shape(names["heatmap"].data[0].z) == (3, 3)
    assert all(x in names["page"] for x in study.circuit(model, "ink", names["weakest"], k=10))


@pytest.mark.acceptance
def test_it_runs_in_jupyter(notebook, workspace, tmp_path):
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any("The study <b>shapes</b>" in each.get("text/html", "") for each in shown)
    assert any("application/vnd.plotly.v1+json" in each for each in shown)


def test_keywords_are_the_flags_of_the_command(cas, workspace, workers_in_process, tmp_path):
    request = tiny_request(write_shapes(tmp_path / "images", classes=("bar", "dot"), per_class=5))
    (tmp_path / "run.toml").write_text("target = 'a'\n[recipe]\nsteps = 9\nbatch_size = 2\n")
    study = cas_core.run(
        tmp_path / "images",
        study="s",
        config=tmp_path / "run.toml",
        target="c",
        backbone="convnet",
        objective=np.array(["erm", "coral"]),
        seed=range(1),
        recipe={"steps": np.int64(5), "pretrain_steps": 2},
        extraction=request.extraction,
        k=None,
    )
    assert sorted(study.ranking(k=2)["objective"]) == ["coral", "erm"]
    before = stamps(workspace.study("s").path / "learners")
    assert "up to date" in cas(*request.command().split()[1:]).err
    assert stamps(workspace.study("s").path / "learners") == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"study": "s", "objectives": "erm"}, "Did you mean 'objective'"),
        ({"study": "s"}, "There is no folder"),
        ({"study": "s", "config": "nowhere.toml"}, "nowhere.toml"),
        ({}, "'study' is required"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_study(workspace, flags, cause):
    with pytest.raises(cas_core.CasError, match=cause):
        cas_core.run("nowhere", **flags)
    assert workspace.study_names() == []


@pytest.mark.acceptance
def test_a_script_needs_no_main_guard(workspace, tmp_path):
    request = tiny_request(write_shapes(tmp_path / "images", classes=("bar", "dot"), per_class=5))
    flags = request.model_dump(exclude_defaults=True)
    script = tmp_path / "script.py"
    script.write_text(f"import cas_core\nprint('once')\nprint(cas_core.run(**{flags}))\n")
    assert subprocess.check_output([sys.executable, script], text=True) == "once\n<Study 's'>\n"
