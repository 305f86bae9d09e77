"""The weekly job in a browser: from a checkpoint and two folders to a file that runs elsewhere."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.support.browser import expect
from tests.support.images import write_shapes

CLASSES = ("bar", "dot", "ring")
SEES = {"input_size": (3, 32, 32), "test_input_size": (3, 32, 32), "crop_pct": 1.0}


def timm_checkpoint(images, folder):
    """A small ResNet that has had a few steps on these images, saved as timm's hub has it."""
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=SEES)
    files = sorted(images.glob("*/*.png"))
    inputs = torch.tensor(np.stack([Image.open(x) for x in files])).movedim(-1, 1) / 127.5 - 1
    labels = torch.tensor([CLASSES.index(file.parent.name) for file in files])
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(40):
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    folder.mkdir()
    timm.models._hub.save_for_hf(model.eval(), folder, safe_serialization=True)
    return folder


@pytest.mark.acceptance
def test_from_a_timm_checkpoint_to_an_onnx_file_with_the_pages_answers(visit, tmp_path):
    import onnxruntime

    shapes = write_shapes(tmp_path / "shapes", "a", CLASSES, per_class=10)
    (new := tmp_path / "week-1").mkdir()
    for file in write_shapes(tmp_path / "later", "a", CLASSES, 4, seed=1).glob("a/*/*"):
        shutil.copy(file, new / f"{file.parent.name}-{file.name}")
    checkpoint = timm_checkpoint(shapes / "a", tmp_path / "mine")

    user = visit("", study="planted").press("Your own folder")
    fields = {"A folder of new": new, "A checkpoint": checkpoint, "trained on": shapes / "a"}
    for label, path in fields.items():
        user.page.get_by_role("textbox", name=label).fill(str(path))
        user.page.keyboard.press("Enter")
        user.settle()
    user.page.get_by_role("button", name="Assess it").click()
    expect(user.page.locator(".cas-finding").first).to_contain_text("On week-1, we cannot tell")
    expect(user.page.get_by_text("Building the study")).to_be_hidden()

    user.settle().press("Export")
    file = user.download(user.page.get_by_role("button", name="Download the model"))
    user.page.keyboard.press("Escape")
    user.follow("Mistakes")
    listing = user.download(user.page.locator(".st-key-csv-images button")).decode("utf-8-sig")
    shown = {row["path"]: row["predicted"] for row in csv.DictReader(io.StringIO(listing))}

    model = onnxruntime.InferenceSession(file)
    classes = json.loads(model.get_modelmeta().custom_metadata_map["classes"])
    pixels = np.stack([np.asarray(Image.open(new / path), np.float32) for path in shown]) / 255
    (logits,) = model.run(None, {"images": pixels.transpose(0, 3, 1, 2)})
    assert [classes[each] for each in logits.argmax(axis=1)] == list(shown.values())
    assert len(shown) == 12 and len(set(shown.values())) > 1
