"""`cas assess` on a second folder of 240 images, by the clock, beside a plain PyTorch script.

    python benchmarks/assess.py PACS

A ResNet-18 gets a head fitted to a few photos, and a first folder starts its study. Both sides then
get the same 240 cartoons, each in a new process, so imports count. The script runs the model and
both references as their libraries' examples do: in float32 at 224 px, an image decoded once.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from PIL import Image

REFERENCES = ("google/siglip-base-patch16-224", "facebook/dinov2-small")
SOURCE_IMAGES, FIRST_IMAGES, SECOND_IMAGES, BATCH = 70, 14, 240, 16


def spread_over_classes(domain: Path, count: int) -> list[Path]:
    """Return the first images of each class in turn."""
    classes = [sorted(folder.iterdir()) for folder in sorted(domain.iterdir())]
    return [path for row in zip(*classes, strict=False) for path in row][:count]


def copy_images(paths: list[Path], folder: Path, labelled: bool = False) -> Path:
    """Copy images into a folder, by class or loose."""
    for number, path in enumerate(paths):
        place = folder / path.parent.name if labelled else folder
        place.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, place / f"{number}{path.suffix}")
    return folder


def pixels_for(model: torch.nn.Module, images: list[Image.Image]) -> torch.Tensor:
    """Return images as a timm model takes them."""
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.stack([transform(image) for image in images])


@torch.no_grad()
def write_checkpoint(sources: Path, path: Path) -> None:
    """Save a pretrained ResNet-18 whose head answers with the nearest class mean."""
    classes = sorted(sources.iterdir())
    model = timm.create_model("resnet18", pretrained=True, num_classes=len(classes)).eval()
    for number, folder in enumerate(classes):
        pixels = pixels_for(model, [Image.open(x).convert("RGB") for x in folder.iterdir()])
        mean = model.forward_head(model.forward_features(pixels), pre_logits=True).mean(dim=0)
        model.fc.weight[number], model.fc.bias[number] = mean, -mean @ mean / 2
    torch.save(model.state_dict(), path)


@torch.inference_mode()
def plain(checkpoint: Path, folder: Path) -> None:
    """Run the model and both references over a folder."""
    from transformers import AutoImageProcessor, AutoModel, SiglipVisionModel

    state = torch.load(checkpoint)
    model = timm.create_model("resnet18", num_classes=len(state["fc.bias"])).eval()
    model.load_state_dict(state)
    references = [
        (kind.from_pretrained(name), AutoImageProcessor.from_pretrained(name))
        for kind, name in zip((SiglipVisionModel, AutoModel), REFERENCES, strict=True)
    ]
    paths = sorted(folder.iterdir())
    for start in range(0, len(paths), BATCH):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        model(pixels_for(model, images))
        for reference, processor in references:
            reference(**processor(images, return_tensors="pt"))


def timed(*command: str | Path) -> tuple[float, str]:
    """Return how many seconds a command takes, and what it prints."""
    started = time.perf_counter()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - started, printed


def compare(pacs: Path, work: Path) -> dict[str, float]:
    """Return the seconds of both sides, and their ratio."""
    photos = spread_over_classes(pacs / "photo", SOURCE_IMAGES)
    sources = copy_images(photos, work / "photo", labelled=True)
    first = copy_images(spread_over_classes(pacs / "sketch", FIRST_IMAGES), work / "first")
    second = copy_images(spread_over_classes(pacs / "cartoon", SECOND_IMAGES), work / "second")
    checkpoint = work / "model.pt"
    write_checkpoint(sources, checkpoint)

    cas = Path(sys.executable).with_name("cas")
    assess = cas, "assess", "--json", "--workspace", work / "workspace", "mine"
    timed(*assess, first, "--model", checkpoint, "--backbone", "resnet18", "--data", sources)
    ours, printed = timed(*assess, second)
    found = json.loads(printed)
    if found["basis"] != "estimated" or len(found["predictions"]) != SECOND_IMAGES:
        raise SystemExit(f"The references did not judge {SECOND_IMAGES} images. {found['reason']}")
    # -P, since transformers would take the `kernels.py` beside this file for a package of its own.
    theirs, _ = timed(sys.executable, "-P", __file__, "--plain", checkpoint, second)
    return {"cas_seconds": ours, "plain_seconds": theirs, "ratio": ours / theirs}


if __name__ == "__main__":
    if sys.argv[1] == "--plain":
        plain(*map(Path, sys.argv[2:]))
    else:
        with TemporaryDirectory() as scratch:
            print(json.dumps(compare(Path(sys.argv[1]), Path(scratch))))
