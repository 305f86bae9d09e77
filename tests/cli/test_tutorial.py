"""The two ways in, with the commands of the README and the tutorial, on tiny data."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from tests.support.checkpoints import CLASSES, trained_elsewhere
from tests.support.images import write_shapes
from tests.support.manual import commands_under
from tests.support.references import write_references

pytestmark = pytest.mark.usefixtures("workers_in_process")
SHRUNK = [
    *("--backbone", "convnet", "--extraction", "images_per_class=2", "--extraction", "k_max=30"),
    *("--recipe", "steps=2", "--recipe", "pretrain_steps=2", "--recipe", "batch_size=2"),
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_from_a_checkpoint_to_an_onnx_file(cas, monkeypatch):
    monkeypatch.setenv("CAS_REFERENCES", ",".join(map(str, write_references(Path.cwd()))))
    shapes = write_shapes("shapes", "ab", CLASSES)
    torch.save(trained_elsewhere(shapes, steps=2).state_dict(), "model.pt")
    (shapes / "a").rename("training-images")
    Path("night-camera").mkdir()
    for file in shapes.glob("b/*/*"):
        file.rename(f"night-camera/{file.parent.name}-{file.name}")

    for words in commands_under("docs/tutorial.md", "I have a model and a new folder"):
        tiny = ("--backbone", "convnet", "--image-size", 32) if "--model" in words else ()
        outcome = cas(*words, *tiny)
        assert outcome.status == 0, (words, outcome.err)
        if "--draw" in words:
            sample = pd.read_csv("sample.csv")
            sample["class"] = sample["path"].str.partition("-")[0]
            sample.to_csv("sample.csv", index=False)
    assert cas("assess", "mine", "night-camera", "--json").json["basis"] == "measured"
    assert Path("model.onnx").exists()


def test_from_domains_to_a_report(cas):
    write_shapes("images", classes=("bar", "dot"), per_class=5)
    tutorial = commands_under("docs/tutorial.md", "I study drift and circuits")
    assert all(
        each in tutorial for each in commands_under("README.md", "I study drift and circuits")
    )
    for words in tutorial:
        outcome = cas(*words, *(SHRUNK if words[0] == "run" else ()))
        assert outcome.status == 0, (words, outcome.err)
    assert "CORAL" in Path("report.html").read_text(encoding="utf-8")
