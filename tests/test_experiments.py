"""The parts of `experiments` that a GPU machine's few minutes depend on."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load, save_file

from cas_core.settings.pools import learner_specs
from experiments import bundle, on_gpu, papers
from experiments.side_by_side import read_table, work_off
from tests.support.images import write_shapes


@pytest.fixture
def packing(tmp_path, monkeypatch):
    """Make a bundle of shapes, with stand-ins for what it would download."""
    monkeypatch.setattr(bundle, "package_files", lambda _: [(Path("site/carried.py"), b"")])
    monkeypatch.setattr(bundle, "hub_files", lambda name: [(Path("hub", name), b"weights")])
    images = write_shapes(tmp_path / "images", classes=("bar", "dot"), per_class=5)

    def pack(megabytes):
        bundle.main([str(images), f"--to={tmp_path / 'bundle'}", f"--megabytes={megabytes}"])
        return tmp_path / "bundle"

    return pack


def test_a_bundle_gives_python_its_packages_weights_and_images(packing, tmp_path):
    environment = on_gpu.environment_of(on_gpu.unpack(packing(1), tmp_path))
    assert subprocess.call([sys.executable, "-c", "import carried"], env=environment) == 0
    assert Path(environment["HF_HUB_CACHE"], "timm/resnet18.tv_in1k").read_bytes() == b"weights"
    carried = Path(environment["CAS_TEST_PACS"]).glob("*/*/*")
    assert len([*carried]) == len([*(tmp_path / "images").glob("*/*/*")]) > 0


def test_weights_are_packed_from_a_cache_behind_a_link(tmp_path, monkeypatch):
    model, revision = Path("hub/models--timm--tiny"), "a" * 40
    snapshot = model / "snapshots" / revision
    for folder in (snapshot, model / "refs"):
        (tmp_path / "disk" / folder).mkdir(parents=True)
    (tmp_path / "disk" / model / "refs/main").write_text(revision)
    (tmp_path / "disk" / snapshot / "config.json").write_text("{}")
    save_file({"kernel": torch.eye(2)}, tmp_path / "disk" / snapshot / "model.safetensors")
    (tmp_path / "home").symlink_to(tmp_path / "disk")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "home" / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    files = dict(bundle.hub_files("timm/tiny"))
    assert files[model / "refs/main"] == revision.encode()
    assert load(files[snapshot / "model.safetensors"])["kernel"].tolist() == [[1, 0], [0, 1]]


def test_a_limit_that_leaves_no_room_is_named_and_leaves_no_bundle(packing, tmp_path):
    packing(1)
    with pytest.raises(SystemExit, match="Raise --megabytes"):
        packing(0.001)
    with pytest.raises(SystemExit, match="make gpu-bundle"):
        on_gpu.unpack(tmp_path / "bundle", tmp_path)


@pytest.mark.acceptance
def test_the_queue_goes_on_where_it_stopped_here_or_elsewhere(packing, tmp_path, monkeypatch):
    scripts, started = {"speed": "exit(1)", "cirl": "import time; time.sleep(60)"}, []

    def command_of(step, *_):
        started.append(step)
        return ["-c", scripts.get(step, "")]

    def run(machine, seconds):
        started.clear()
        (tmp_path / machine).mkdir(exist_ok=True)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / machine))
        return on_gpu.main([*flags, f"--minutes={seconds / 60}"]), started

    flags = [f"--bundle={packing(1)}", f"--out={tmp_path / 'out'}"]
    monkeypatch.setattr(on_gpu, "command_of", command_of)
    monkeypatch.setattr(on_gpu, "EARLIER_RESULTS", tmp_path / "out")
    monkeypatch.setattr(on_gpu, "_LEAST_SECONDS", 1)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(SystemExit, match="no CUDA"):
        run("first", 60)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert run("first", 4) == (on_gpu.FAILED, ["tests", "speed", "cirl"])
    assert run("first", 0) == (on_gpu.UNFINISHED, [])
    scripts.clear()
    assert run("second", 60) == (0, ["speed", "cirl", "cas"])


def test_the_claims_are_tested_at_the_papers_recipes():
    def specs(paper):
        requests = (papers.request_of(case, "pacs", small=False) for case in papers.CASES[paper])
        return {spec for request in requests for spec in learner_specs(request)}

    def recipes(paper):
        return {
            (x.backbone, x.ratio, r.preprocessing.size, r.epochs, r.steps, r.learning_rate)
            for x in specs(paper)
            for r in [x.recipe]
        }

    assert len(specs("cas")) == 12
    assert recipes("cas") == {("resnet18.tv_in1k", 4, 224, 30, None, 5e-5)}
    assert recipes("cirl") == {("resnet18.tv_in1k", None, 224, 50, None, 1e-3)}


def test_each_score_gets_its_own_rho():
    accuracy = pd.Series([0.1, 0.2, 0.3, 0.4, 0.5])
    rows = pd.DataFrame({"accuracy": accuracy, "cas": [2, 1, 3, 4, 5], "source_accuracy": 0.9})
    answer = "\n".join(papers.cas_answer(rows))
    assert "ρ for CAS: 0.90" in answer  # 1 − 6 · 2 / (5 · 24)
    assert "ρ for source accuracy: none" in answer


@pytest.mark.acceptance
def test_an_experiment_resumes_from_its_table(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("seed,accuracy\n0,0.5\n")
    # `dict` stands for a measurement that adds no column.
    work_off(dict, [{"seed": 0}, {"seed": 1}], table, argparse.Namespace(workers=1, seconds=None))
    assert json.loads(read_table(table).to_json(orient="values")) == [[0, 0.5], [1, None]]
