"""`cas assess` by the clock. Each timing is of a new process, so imports count.

    python benchmarks/assess.py PACS [--repeats 3] [--large IMAGES --image-size PIXELS]

A ResNet-18 gets a head fitted to a few photos. Three things are timed:

1. the first provisional answer, from that checkpoint, 300 photos and 300 sketches;
2. a second folder of 240 cartoons, beside a script that runs the model and both references as their
   libraries' examples do: in float32 at 224 px, with each image decoded once;
3. with `--large`, a folder of so many crops of paintings, beside the model's own pass over it.

The first two are repeated from an empty workspace, and the last line gives their medians.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from PIL import Image

REFERENCES = ("google/siglip-base-patch16-224", "facebook/dinov2-small")
FITTED, FIRST, SECOND, BATCH = 70, 300, 240, 16  # images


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


def pixels_for(model: torch.nn.Module, images: list[Image.Image], size: int = 224) -> torch.Tensor:
    """Return images as a timm model takes them."""
    config = timm.data.resolve_model_data_config(model) | {"input_size": size}
    transform = timm.data.create_transform(**config)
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
def plain(checkpoint: Path, folder: Path, size: int, names: list[str]) -> None:
    """Run the model, and the references that are named, over a folder."""
    state = torch.load(checkpoint)
    model = timm.create_model("resnet18", num_classes=len(state["fc.bias"])).eval()
    model.load_state_dict(state)
    references = []
    for name in names:
        from transformers import AutoImageProcessor, AutoModel, SiglipVisionModel

        kind = SiglipVisionModel if "siglip" in name else AutoModel
        references.append((kind.from_pretrained(name), AutoImageProcessor.from_pretrained(name)))
    paths = sorted(folder.iterdir())
    for start in range(0, len(paths), BATCH):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        model(pixels_for(model, images, size))
        for reference, processor in references:
            reference(**processor(images, return_tensors="pt"))


def write_crops(paths: list[Path], folder: Path, count: int) -> Path:
    """Fill a folder with different crops of some images."""
    folder.mkdir(parents=True)
    for number in range(count):
        turn, image = divmod(number, len(paths))
        left, top = divmod(turn, 8)
        with Image.open(paths[image]) as picture:
            picture.crop((left, top, *picture.size)).save(folder / f"{number}.jpg")
    return folder


def timed(*command: str | Path) -> tuple[float, str]:
    """Return how many seconds a command takes, and what it prints."""
    started = time.perf_counter()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - started, printed


def first_answers(workspace: Path, *command: str | Path) -> dict[str, float]:
    """Return the seconds until a command's run has a provisional answer, and until it ends."""
    started, seconds = time.perf_counter(), {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            records = workspace.glob("runs/*/*/run.json")
            if any(json.loads(path.read_text())["provisional"] for path in records):
                seconds.setdefault("provisional", time.perf_counter() - started)
            time.sleep(0.25)
    return seconds | {"final": time.perf_counter() - started}


def measure(pacs: Path, work: Path, large: int, size: int) -> Iterator[dict[str, float]]:
    """Yield the figures of each timing."""
    sources = copy_images(spread_over_classes(pacs / "photo", FIRST), work / "photo", labelled=True)
    few = copy_images(spread_over_classes(pacs / "photo", FITTED), work / "few", labelled=True)
    first = copy_images(spread_over_classes(pacs / "sketch", FIRST), work / "first")
    checkpoint, workspace = work / "model.pt", work / "workspace"
    write_checkpoint(few, checkpoint)

    assess = Path(sys.executable).with_name("cas"), "assess", "--workspace", workspace, "mine"
    model = "--model", checkpoint, "--backbone", "resnet18", "--image-size", str(size)
    yield first_answers(workspace, *assess, first, *model, "--data", sources)

    def beside_plain(folder: Path, *references: str) -> dict[str, float]:
        ours, printed = timed(*assess, folder, "--json")
        found = json.loads(printed)
        if found["accuracy"] is None:
            raise SystemExit(f"There is no estimate. {found['reason']}")
        # -P, since transformers would take a file beside this one for a package of its own.
        script = sys.executable, "-P", __file__, "--plain"
        theirs, _ = timed(*script, checkpoint, folder, str(size), *references)
        counts = {"images": len(found["predictions"]), "judged": found["images"]}
        return counts | {"cas": ours, "plain": theirs, "ratio": ours / theirs}

    second = copy_images(spread_over_classes(pacs / "cartoon", SECOND), work / "second")
    yield beside_plain(second, *REFERENCES)
    if large:
        paintings = spread_over_classes(pacs / "art_painting", large)
        yield beside_plain(write_crops(paintings, work / "large", large))


def main() -> None:
    """Print a line for each timing, and one of medians."""
    import pandas as pd  # not at the top, where it would slow down the plain script

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--large", type=int, default=0, metavar="IMAGES")
    parser.add_argument("--image-size", type=int, default=224, metavar="PIXELS")
    asked = parser.parse_args()
    repeated = []
    for large in [0] * (asked.repeats - 1) + [asked.large]:
        with TemporaryDirectory() as scratch:
            timings = measure(asked.pacs, Path(scratch), large, asked.image_size)
            for number, figures in enumerate(timings, 1):
                print(json.dumps(figures), flush=True)
                if number <= 2:
                    repeated.append(figures)
    print(pd.DataFrame(repeated).median().round(2).to_json())


if __name__ == "__main__":
    if sys.argv[1:2] == ["--plain"]:
        plain(Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]), sys.argv[5:])
    else:
        main()
