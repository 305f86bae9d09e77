"""An answer measures no circuit, and whatever reads circuits has them measured first."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import cas_core
from cas_core.cli.main import main
from cas_core.engine import measure
from cas_core.errors import CasError
from cas_core.study.damage import damage_in
from cas_core.study.learner import stage_of
from cas_core.study.progress import holding
from cas_core.study.reader import read_study
from tests.support.checkpoints import CHEAP, trained_elsewhere
from tests.support.images import write_shapes
from tests.support.references import write_references

pytestmark = pytest.mark.usefixtures("workers_in_process")


@pytest.fixture(scope="module")
def answered(tmp_path_factory):
    """A folder whose workspace has a checkpoint of the sources a and b, assessed on `new`."""
    folder = tmp_path_factory.mktemp("answered")
    shapes = write_shapes(folder / "shapes", per_class=8)
    torch.save(trained_elsewhere(shapes, steps=3).state_dict(), folder / "mine.pt")
    new = write_shapes(folder / "later", ("new",), per_class=8, seed=1) / "new"
    model = "--model", folder / "mine.pt", "--backbone", "convnet", "--image-size", 32, *CHEAP
    data = "--data", shapes, "--target", "c", "--workspace", folder / "workspace"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cas_core.workers.WorkerProcess", lambda: ThreadPoolExecutor(1))
        assert main([str(word) for word in ("assess", "s", new, *model, *data)]) == 0
    return folder


@pytest.fixture
def measured(answered, workspace):
    """Gives the domains in which a model has any measurement of circuits."""
    shutil.copytree(answered / "workspace", workspace.path)

    def measured(name="mine", study="s"):
        reader = read_study(workspace, study)
        assert damage_in(reader) == []
        assert {stage_of(learner) for learner in reader.learners} == {"finished"}
        return {what.images.domain for what in reader.learner(name).files if what.extraction}

    return measured


def test_each_command_measures_what_it_shows_and_no_more(cas, measured, monkeypatch):
    assert measured() == set()
    assert cas("matrix", "s", "mine", "a", "new", "--kind", "response").status == 0
    assert measured() == set()
    matrix = cas("matrix", "s", "mine", "a", "new", "--k", 2, "--json").json
    assert measured() == {"a", "new"}
    assert cas("rank", "s", "--k", 2, "--json").json[0]["cas"] > 0
    assert measured() == {"a", "b", "new"}

    monkeypatch.setattr("cas_core.workers.call", None)
    again = cas("matrix", "s", "mine", "a", "new", "--k", 2, "--json")
    assert (again.json, again.err) == (matrix, "")


def test_they_are_the_circuits_of_a_whole_run(cas, measured, workspace):
    def files():
        paths = workspace.study("s").path.glob("learners/*/measurements/*")
        return {path: path.read_bytes() for path in paths}

    before = files()
    assert cas("circuits", "s").status == 0
    put_off = files()
    for path in put_off.keys() - before.keys():
        path.unlink()
    assert cas("extend", "s", "--domain", "new").status == 0
    assert files() == put_off != before


def test_a_report_and_an_archive_hold_them(cas, measured, tmp_path):
    assert cas("export", "s", "-o", tmp_path / "s.zip", "--no-circuits").status == 0
    assert measured() == set()
    assert cas("report", "s", "-o", tmp_path / "s.html", "--no-images", "--k", 2).status == 0
    assert "have not been measured" not in (tmp_path / "s.html").read_text(encoding="utf-8")
    assert measured() == {"a", "b", "new"}
    assert cas("export", "s", "-o", tmp_path / "s.zip", "--no-weights").status == 0
    assert cas("import", tmp_path / "s.zip", "--study", "t").status == 0
    assert measured(study="t") == {"a", "b", "c", "new"}


def test_a_repair_gets_its_circuits_when_python_asks(measured, tmp_path, monkeypatch):
    monkeypatch.setenv("CAS_REFERENCES", ",".join(map(str, write_references(tmp_path))))
    study = cas_core.open_study("s")
    repaired = study.repair("new", force=True)["learner"]
    assert measured(repaired) == set()
    assert study.circuit(repaired, "new", "dot", k=2).number_of_nodes()
    assert measured(repaired) == {"new"}
    assert study.classes(repaired, "new", k=2)["drift"].notna().all()
    assert (measured(repaired), measured()) == ({"a", "b", "new"}, set())


def test_what_is_stored_stands_where_they_cannot_be_measured(cas, measured, workspace, monkeypatch):
    def fail(*_):
        raise CasError("Out of memory.")

    def assert_stands(cause):
        outcome = cas("rank", "s", "--json")
        (row,) = outcome.json
        assert row["source_accuracy"] > 0 and "not been measured" in row["reason"]
        assert cause in outcome.err
        assert measured() == set()

    with holding(workspace, "s"):
        assert_stands("could not be measured")
    monkeypatch.setattr(measure, "extract", fail)
    assert_stands("Out of memory.")
    workspace.locations_path("s").unlink()
    assert_stands("")
