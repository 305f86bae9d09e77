"""The parts of `experiments` that a GPU machine's few minutes depend on."""

import argparse
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from experiments import bundle, on_gpu
from experiments.side_by_side import read_table, work_off
from tests.support.images import write_shapes


@pytest.fixture
def packing(tmp_path, monkeypatch):
    """Make a bundle of shapes, with stand-ins for what it would download."""

    def wheels(folder, python):
        folder.mkdir(parents=True)
        with zipfile.ZipFile(folder / "carried.whl", "w") as wheel:
            wheel.writestr("carried.py", "")

    monkeypatch.setattr(bundle, "download_wheels", wheels)
    monkeypatch.setattr(bundle, "hub_files", lambda name: [(Path("hub", name), b"weights")])
    images = write_shapes(tmp_path / "images", classes=("bar", "dot"), per_class=5)

    def pack(megabytes):
        bundle.main([str(images), f"--to={tmp_path / 'bundle'}", f"--megabytes={megabytes}"])
        return tmp_path / "bundle"

    return pack


def test_a_bundle_gives_python_its_packages_weights_and_images(packing, tmp_path):
    environment = on_gpu.unpack(packing(1), tmp_path / "unpacked")
    assert subprocess.call([sys.executable, "-c", "import carried"], env=environment) == 0
    assert Path(environment["HF_HUB_CACHE"], "timm/resnet18.tv_in1k").read_bytes() == b"weights"
    carried = Path(environment["CAS_TEST_PACS"]).glob("*/*/*")
    assert len([*carried]) == len([*(tmp_path / "images").glob("*/*/*")]) > 0


def test_weights_are_packed_where_the_hubs_cache_is_a_link(tmp_path, monkeypatch):
    snapshot = Path("models--timm--tiny", "snapshots", "abc")
    (folder := tmp_path / "real" / snapshot).mkdir(parents=True)
    save_file({"bias": np.ones(2)}, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "link"))
    monkeypatch.setattr(bundle, "hf_hub_download", lambda _, name: folder / name)
    files = dict(bundle.hub_files("timm/tiny"))
    assert files[Path("hub/models--timm--tiny/refs/main")] == b"abc"
    assert files["hub" / snapshot / "config.json"] == b"{}"


def test_it_runs_every_test_that_needs_a_gpu():
    marked = (x for x in on_gpu.ROOT.glob("tests/*/**/*.py") if b"mark.gpu" in x.read_bytes())
    assert {on_gpu.ROOT / name for name in on_gpu.GPU_TESTS} == set(marked)


def test_a_limit_that_leaves_no_room_is_named(packing):
    with pytest.raises(SystemExit, match="Raise --megabytes"):
        packing(0.001)


def test_a_missing_bundle_is_named(tmp_path):
    with pytest.raises(SystemExit, match="make gpu-bundle"):
        on_gpu.unpack(tmp_path, tmp_path / "unpacked")


@pytest.mark.acceptance
def test_an_experiment_resumes_from_its_table(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("seed,accuracy\n0,0.5\n")
    # `dict` stands for a measurement that adds no column.
    work_off(dict, [{"seed": 0}, {"seed": 1}], table, argparse.Namespace(workers=1, seconds=None))
    assert json.loads(read_table(table).to_json(orient="values")) == [[0, 0.5], [1, None]]
