"""A model of the user's own: what works with --factory, and what never runs its code."""

import runpy
import shutil
import sys

import numpy as np
import pytest
import torch

import cas_core
from cas_core.settings.plugins import FACTORIES, admit_factory, lacking_factory
from cas_core.settings.tasks import GradCam, KnockOut, LayerCam
from cas_core.study.effects import Unit
from cas_core.study.reader import read_study
from cas_core.workers import WorkerProcess, call
from tests.support.checkpoints import pixels_of
from tests.support.factories import CODE, FLAGS, as_a_new_command, trained
from tests.support.images import write_shapes
from tests.support.references import write_references

pytestmark = pytest.mark.usefixtures("workers_in_process")

EXPORT = "out.safetensors"


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), per_class=12)


@pytest.fixture
def factory(plugin):
    return f"{plugin(CODE)}:build"


@pytest.fixture
def model(factory, shapes, tmp_path):
    return trained(tmp_path, shapes)


@pytest.fixture
def add(cas, shapes, model, tmp_path):
    return lambda *flags: cas(
        "add-model", "s", tmp_path / "own.pt", "--data", shapes, *FLAGS, *flags
    )


@pytest.mark.acceptance
def test_it_has_maps_knock_outs_assessment_repair_and_export(
    add, cas, factory, model, shapes, workspace, tmp_path
):
    printed = add("--factory", factory).out
    assert "Sites: blocks.1, blocks.2, blocks" in printed and "source accuracy" in printed
    study = read_study(workspace, "s")
    (learner,) = study.learners
    stored = (path.read_bytes() for path in study.folder.path.rglob("*") if path.is_file())
    assert not any(str(tmp_path).encode() in each or b"class Mine" in each for each in stored)

    address, files = (workspace.path, "s", learner.id), sorted(shapes.glob("c/*/*.png"))
    ours = call(KnockOut(address, "c", [[], [Unit(0, 3)]])).logits
    with model.blocks[1].register_forward_hook(lambda *io: io[2].index_fill(1, torch.tensor(3), 0)):
        without = model(pixels_of(files) * 2 - 1)
    for found, expected in zip(ours, (model(pixels_of(files) * 2 - 1), without), strict=True):
        np.testing.assert_allclose(np.sort(found, 0), np.sort(expected, 0), atol=1e-4)
    pixels = (255 * pixels_of(files[:1])).byte().movedim(1, -1).numpy()
    assert call(GradCam(address, pixels, 0, None))["maps"].shape == (1, 8, 8)
    assert call(LayerCam(address, pixels, 0))["maps"].shape == (1, 16, 16)

    new = write_shapes(tmp_path / "new", ("d",), per_class=30, seed=1) / "d"
    eyes = [word for folder in write_references(tmp_path) for word in ("--reference", folder)]
    assessed = cas("assess", "s", new, "--factory", factory, *eyes, "--json").json
    assert assessed["learner"] == learner.id
    labels = [f"{path.relative_to(new)},{path.parent.name}" for path in new.glob("*/00[0-4].png")]
    (tmp_path / "labels.csv").write_text("\n".join(["path,class", *labels]))
    flags = ("--labels", tmp_path / "labels.csv", "--factory", factory, "--force", "--json")
    outcome = cas("repair", "s", "d", *flags).json
    assert (repaired := outcome["learner"]), outcome["reason"]
    assert cas("export-model", "s", repaired, "-o", tmp_path / EXPORT, "--factory", factory)[0] == 0
    exported = cas_core.load_model(tmp_path / EXPORT, factory=factory)
    head = exported.network.head
    assert not torch.allclose(head.bias, model.head[2].bias)
    assert cas("export-model", "s", repaired, "-o", tmp_path / "out.pt")[0] == 0
    model.load_state_dict(torch.load(tmp_path / "out.pt"))
    torch.testing.assert_close(exported(pixels_of(files)), model(pixels_of(files) * 2 - 1))


def test_only_the_typed_flag_runs_its_code(add, cas, factory, shapes, tmp_path, monkeypatch):
    ranking = add("--factory", factory, "--json").json
    learner, new = ranking[0]["learner"], write_shapes(tmp_path / "new", ("x",), per_class=2) / "x"
    assert cas("export-model", "s", learner, "-o", tmp_path / EXPORT)[0] == 0
    assert cas("export", "s", "-o", tmp_path / "s.zip")[0] == 0
    as_a_new_command(tmp_path)
    monkeypatch.chdir(tmp_path)  # where the name that the study records would be found

    flag = "--factory mine.py:build"
    stored = cas("rank", "s", "--json")
    assert stored.json[0]["cas"] == ranking[0]["cas"] and flag in stored.err
    assert flag in cas("assess", "s", new).mistake
    assert flag in cas("extend", "s", "--effect", "margin").mistake
    assert flag in cas("export-model", "s", learner, "-o", "again.safetensors").mistake

    assert cas("import", "s.zip", "--study", "t")[0] == cas("locate", "t", shapes)[0] == 0
    assert flag in cas("extend", "t", "--effect", "margin").mistake

    with pytest.raises(cas_core.CasError, match=r"factory='mine\.py:build'"):
        cas_core.load_model(EXPORT)

    (tmp_path / "add.toml").write_text('factory = "mine.py:build"')
    assert "only when you type --factory" in add("--config", "add.toml").mistake

    assert not (tmp_path / "ran").exists()
    renamed = shutil.copy(tmp_path / "mine.py", tmp_path / "renamed.py")
    cas_core.open_study("s", factory=f"{renamed}:build").assess(new)
    assert (tmp_path / "ran").exists()


def test_named_sites_and_code_that_changed(add, cas, factory, plugin, tmp_path):
    sites = "blocks.0.conv, blocks.3,head.1"
    assert (
        "Sites: blocks.0.conv, blocks.3, head.1" in add("--factory", factory, "--sites", sites).out
    )
    assert "Did you mean 'blocks.3'" in add("--factory", factory, "--sites", "block.3").mistake
    for old, new, cause in (
        ("amax", "mean", "now builds a model that gives other logits"),
        ("Linear(12, 3)", "Linear(12, 4)", "do not fit mine.py:build"),
        ("return Mine()", "return 1 / 0", "of mine.py: ZeroDivisionError"),
    ):
        as_a_new_command(tmp_path)
        plugin(CODE.replace(old, new))
        assert cause in cas("extend", "s", "--effect", "margin", "--factory", factory).mistake


def test_mistakes_point_to_the_flag(add, factory):
    assert "--factory" in add().mistake
    assert "--factory" in add("--backbone", "my_net").mistake
    assert "--factory" in add("--backbone", "convnet").mistake
    assert "FILE.py:FUNCTION" in add("--factory", "mine.py").mistake
    assert "no function 'built'" in add("--factory", factory.replace("build", "built")).mistake


def test_it_reaches_a_worker_and_the_dashboards_server(factory, cas, monkeypatch):
    build = admit_factory(factory).build
    with WorkerProcess() as worker:
        assert worker.submit(lacking_factory, build).result() is None
        FACTORIES.clear()
        assert "--factory" in worker.submit(lacking_factory, build).result()

    started = []
    monkeypatch.setattr("os.execve", lambda program, words, environment: started.extend(words))
    cas("app", "--factory", factory)
    FACTORIES.clear()
    monkeypatch.setattr(sys, "argv", started[2:])
    monkeypatch.setattr("streamlit.web.cli.main", lambda *_, **__: None)
    for lookup in ("get_external_ip", "get_internal_ip"):  # the launcher replaces them
        monkeypatch.setattr(f"streamlit.net_util.{lookup}", None)
    runpy.run_path(started[2], run_name="__main__")
    assert lacking_factory(build) is None
