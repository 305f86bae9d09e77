"""Packs what a GPU machine with no network lacks: small PACS images, weights and a few wheels.

The machine is taken to have PyTorch, timm, pytest and the usual scientific packages. The images
get the best quality that the limit leaves room for. `on_gpu.py` unpacks and uses the bundle.
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save

from experiments.packing import pack
from experiments.small_images import chosen, name_of, shrunk

WHEELS = (
    *("annotated-types", "beautifulsoup4", "cachetools", "diskcache", "humanize", "mlxtend"),
    *("pebble", "platformdirs", "pydantic", "pydantic-core", "soupsieve", "tomli-w"),
    "typing-inspection",
)
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux2014_x86_64")
_QUALITIES = range(85, 0, -5)
_SAMPLE_STEP, _MARGIN = 25, 1.04


def hub_files(repository: str) -> Iterable[tuple[Path, bytes]]:
    """The model as the hub's cache lays it out, with its kernels in half precision."""
    file = Path(hf_hub_download(repository, "model.safetensors"))
    place = Path("hub", *file.parent.parts[-3:])  # the model's folder, `snapshots` and a revision
    yield place.parents[1] / "refs" / "main", place.name.encode()
    yield place / "config.json", Path(hf_hub_download(repository, "config.json")).read_bytes()
    weights = load_file(file)
    halved = {name: x.astype(np.float16) if x.ndim > 1 else x for name, x in weights.items()}
    yield place / file.name, save(halved, {"format": "pt"})


def download_wheels(folder: Path, python: str) -> None:
    flags = ["--no-deps", "--only-binary=:all:", "--python-version", python, "-q", "-d", folder]
    flags += [f"--platform={platform}" for platform in _PLATFORMS]
    pinned = [f"{name}=={version(name)}" for name in WHEELS]
    subprocess.run([sys.executable, "-m", "pip", "download", *flags, *pinned], check=True)


def best_quality(files: list[Path], size: int, room: float) -> int:
    sample = files[::_SAMPLE_STEP]
    for quality in _QUALITIES:
        each = np.mean([len(shrunk(file, size, quality)) for file in sample])
        if _MARGIN * each * len(files) <= room:
            return quality
    raise SystemExit(
        f"{max(room, 0) / 1e6:.1f} MB are left for {len(files):,} images, which is too little. "
        "Raise --megabytes, or lower --size or --per-class."
    )


def bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path, help="a folder, as domain/class/image")
    parser.add_argument("--to", type=Path, default=Path("gpu-bundle"))
    parser.add_argument("--megabytes", type=float, default=38)
    parser.add_argument("--weights", action="append", help="default: timm/resnet18.tv_in1k")
    parser.add_argument("--size", type=int, default=128, help="of the images, in pixels")
    parser.add_argument("--per-class", type=int, help="default: every image")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    flags = parser.parse_args(arguments)
    if not (files := chosen(flags.pacs, flags.per_class)):
        raise SystemExit(f"{flags.pacs} holds no images as domain/class/image.")

    shutil.rmtree(flags.to / "wheels", ignore_errors=True)
    (flags.to / "images.tar.xz").unlink(missing_ok=True)
    download_wheels(flags.to / "wheels", flags.python)
    repositories = flags.weights or ["timm/resnet18.tv_in1k"]
    weights = (file for name in repositories for file in hub_files(name))
    pack(flags.to / "weights.tar.xz", weights, width=2, effort=0)
    quality = best_quality(files, flags.size, 1e6 * flags.megabytes - bytes_in(flags.to))
    images = (("pacs" / name_of(file), shrunk(file, flags.size, quality)) for file in files)
    pack(flags.to / "images.tar.xz", images, width=1, effort=0)
    size = bytes_in(flags.to) / 1e6
    print(f"{flags.to}: {size:.1f} MB, with {len(files):,} images at WebP quality {quality}.")
    if size > flags.megabytes:
        raise SystemExit(f"That is over the limit of {flags.megabytes:g} MB.")


if __name__ == "__main__":
    main()
