"""The README's first way in, as written: a timm checkpoint, the real references, and PACS."""

import shutil
import venv
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from tests.support.installed import call
from tests.support.manual import commands_under

pytestmark = pytest.mark.acceptance
IMAGES_A_CLASS = 20


def train_a_head(images):
    """A ResNet-18 with a head fitted to these images, and a function that asks it."""
    model = timm.create_model("resnet18", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    @torch.no_grad()
    def outputs(files):
        return model(torch.stack([prepare(Image.open(file).convert("RGB")) for file in files]))

    head = LogisticRegression().fit(outputs(images), [file.parent.name for file in images])
    model.reset_classifier(len(head.classes_))
    model.fc.weight.data = torch.tensor(head.coef_, dtype=torch.float32)
    model.fc.bias.data = torch.tensor(head.intercept_, dtype=torch.float32)
    return model, lambda files: head.classes_[outputs(files).argmax(dim=1)]


def test_from_a_timm_checkpoint_to_a_better_onnx_file(cas, pacs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CAS_REFERENCES")
    truth = {}
    Path("night-camera").mkdir()
    for folder in sorted(pacs.glob("photo/*/")):
        (training := Path("training-images", folder.name)).mkdir(parents=True)
        for file in sorted(folder.iterdir())[:IMAGES_A_CLASS]:
            shutil.copy(file, training)
        for file in sorted((pacs / "cartoon" / folder.name).iterdir())[:IMAGES_A_CLASS]:
            truth[shutil.copy(file, f"night-camera/{len(truth)}.jpg")] = folder.name
    model, answers = train_a_head(sorted(Path("training-images").glob("*/*")))
    torch.save(model.state_dict(), "model.pt")
    accuracy = np.mean(answers(truth) == list(truth.values()))

    assess, *others = commands_under("README.md", "I have a model and a new folder")
    found = cas(*assess, "--json").json
    assert found["accuracy_low"] < accuracy < found["accuracy_high"]
    for words in others:
        outcome = cas(*words)
        assert outcome.status == 0, outcome.err
    repaired = cas("assess", "mine", "night-camera", "--json").json["predictions"]

    venv.create("elsewhere", with_pip=True, symlinks=True)
    call("elsewhere/bin/pip", "install", "onnxruntime", "pillow")
    lines = outcome.out.replace('"picture.png"', "file")
    script = f"import sys\nfor file in sys.argv[1:]: exec({lines!r})"
    shipped = call("elsewhere/bin/python", "-I", "-c", script, *truth).split()
    shown = {f"night-camera/{row['path']}": row["predicted"] for row in repaired}
    assert shipped == [shown[file] for file in truth]
    after = np.mean(np.array(shipped) == list(truth.values()))
    print(f"True {accuracy:.1%}, estimated {found['accuracy']:.1%}, shipped {after:.1%}.")
    assert after > accuracy + 0.05
