"""Exported models, loaded by the lines that the command prints."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import cas_core
from cas_core import CasError, load_model
from cas_core.engine import export
from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.network import Network
from cas_core.study.files import read_arrays, write_arrays
from cas_core.study.reader import read_study
from tests.support.checkpoints import CHEAP
from tests.support.images import write_shapes
from tests.support.libraries import pictures, varied
from tests.support.networks import TINY_MODELS, tiny_network

# A run keeps the frozen part's activations in float16, and the exported model does not.
CLOSE = 2e-3
WITHOUT_US = "import sys; sys.modules.update(cas_core=None, torch=None)\n"


def files_of(study, learner, domain):
    record = study.catalog_of(learner)
    paths = study.catalog(record).images.drop_duplicates("id").set_index("id")["path"]
    return [study.image_root(record) / paths[i] for i in learner.predictions(domain).ids]


@pytest.fixture
def export_demo(cas, demo_workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: cas("export-model", "demo", *words, "--workspace", demo_workspace.path)


@pytest.mark.parametrize("name", ["convnet-cirl", "convnet-erm-r16"])
def test_our_own_file_predicts_as_the_model_did(export_demo, demo_workspace, name):
    lines = export_demo(name, "-o", "model.safetensors").out
    study, random_state = read_study(demo_workspace, "demo"), torch.get_rng_state()
    learner = study.learner(name)
    files = files_of(study, learner, "street")
    shutil.copy(files[0], "picture.png")
    exec(lines, names := {})
    logits = names["model"](names["model"].prepare(files))
    np.testing.assert_allclose(logits, learner.predictions("street").logits, atol=CLOSE)
    assert torch.equal(torch.get_rng_state(), random_state)

    path = Path("model.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    for other in (path, learner.folder.weights_path):
        with pytest.raises(CasError, match="is no file from `cas export-model"):
            load_model(other)


def test_what_cannot_be_written_is_refused_and_leaves_no_file(export_demo, tmp_path, monkeypatch):
    assert "cannot be written as .h5" in export_demo("-o", "model.h5").mistake
    assert "trained here" in export_demo("convnet-cirl", "-o", "model.pt").mistake
    monkeypatch.setattr(export, "_as_onnx", lambda *_: b"")
    monkeypatch.setattr(export, "_run_onnx", lambda _, images: np.zeros((len(images), 1)))
    assert "logits are off" in export_demo("convnet-cirl", "-o", "model.onnx").mistake
    assert not list(tmp_path.glob("*model*"))


def test_a_timm_checkpoint_with_a_new_head_ships_without_us(
    cas, workspace, tmp_path, monkeypatch, workers_in_process
):
    monkeypatch.chdir(tmp_path)
    shapes = write_shapes(tmp_path / "shapes", ("a",), per_class=5)
    for file in shapes.rglob("*.png"):
        Image.open(file).resize((90, 61)).save(file)
    torch.manual_seed(0)
    model = varied(timm.create_model("test_resnet", num_classes=4))
    torch.save(model.state_dict(), "mine.pt")
    flags = ("--backbone", "test_resnet", "--image-size", 48, "--class-order", "ring,cat,bar,dot")
    assert cas("add-model", "s", "mine.pt", "--data", shapes / "a", *flags, *CHEAP).status == 0
    study = read_study(workspace, "s")
    (learner,) = study.learners
    file, stored = files_of(study, learner, "a")[0], learner.predictions("a").logits[0]
    shutil.copy(file, "picture.png")
    head, shift = read_arrays(learner.folder.weights_path), np.float32([0, 9, -1])
    write_arrays(learner.folder.weights_path, head | {"head.bias": head["head.bias"] + shift})

    _, lines, said = cas("export-model", "s", "-o", "model.onnx")
    assert f"The model is {learner.id}." in said
    script = f"{WITHOUT_US}{lines}print(logits[0].tolist())"
    name, logits = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    np.testing.assert_allclose(json.loads(logits), stored + shift, atol=CLOSE)
    assert name == "dot"
    assert str(Path(cas_core.__file__).parent).encode() not in Path("model.onnx").read_bytes()

    exec(cas("export-model", "s", learner.id, "-o", "model.pt").out, names := {"model": model})
    beside = json.loads(Path("model.pt.json").read_text())
    assert names["classes"] == beside["classes"] == ["ring", None, "bar", "dot"]
    config = timm.data.resolve_data_config({"img_size": 48}, model=model)
    theirs = model(timm.data.create_transform(**config)(Image.open(file))[None])[0].detach()
    np.testing.assert_allclose(theirs[[2, 3, 0]], stored + shift, atol=CLOSE)


def with_adapters_and_no_layout():
    torch.manual_seed(0)
    backbone = Backbone(varied(timm.create_model("test_byobnet", num_classes=0)), "late", 32)
    assert not backbone.layout
    network = Network(backbone, 3, ratio=4)
    varied(network.taps)
    return network.eval()


@pytest.mark.acceptance
@pytest.mark.parametrize("name", [None, *TINY_MODELS])
@torch.no_grad()
def test_every_family_runs_as_onnx(name):
    network = tiny_network(name) if name else with_adapters_and_no_layout()
    images = pictures(4, 32)
    logits = export._run_onnx(export._as_onnx(network, images[:2], {}), images.numpy())
    np.testing.assert_allclose(logits, network(network.backbone.prefix(images)), atol=1e-3)
