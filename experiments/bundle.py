"""Packs what a GPU machine with no network lacks, within a limit on what can be sent there.

1. The packages in `CARRIED`. The machine must have those in `ASSUMED`.
2. ResNet-18's weights, with the kernels in bfloat16, as a GPU's training rounds them anyway.
3. PACS, as small images of the best quality that the limit leaves room for.

The references' weights would take 900 MB, and stay behind. `on_gpu.py` unpacks and uses the bundle.
"""

import argparse
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save

from experiments.on_gpu import ROOT
from experiments.packing import pack
from experiments.small_images import chosen, name_of, shrunk

# With what they depend on, these are the only packages that the rehearsal can import.
ASSUMED = (
    *("click", "cloudpickle", "filelock", "huggingface-hub", "humanize", "hypothesis", "jinja2"),
    *("matplotlib", "narwhals", "networkx", "numpy", "pandas", "pillow", "psutil", "pyarrow"),
    *("pytest", "pyyaml", "rich", "safetensors", "scikit-learn", "scipy", "threadpoolctl"),
    *("timm", "torch", "torchvision", "tqdm", "transformers"),
)
CARRIED = (
    *("annotated-types", "beautifulsoup4", "cachetools", "diskcache", "pebble", "platformdirs"),
    *("plotly", "pydantic", "pydantic-core", "soupsieve", "tomli-w", "typing-extensions"),
    "typing-inspection",
)

_USUAL_LIMIT = 64 * 2**20  # bytes, of the checkout and the bundle together
_SPARE_BYTES = 500_000  # for results and edits that join the checkout later
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux2014_x86_64")
_UNUSED_SUFFIXES = (".js", ".map", ".gz")  # plotly's scripts and sample data: nothing is drawn
# pillow-heif's codecs would take half of the images' room, and every image here is WebP.
_WITHOUT_HEIF = Path("site/pillow_heif.py"), b"def register_heif_opener():\n    pass\n"
_QUALITIES = range(85, 0, -5)
_SAMPLED = 400  # images, from which the size of all is estimated
_MARGIN = 1.04  # for that estimate's error, and for the files' names

Files = Iterator[tuple[Path, bytes]]


def package_files(python: str) -> Files:
    """Yield the carried packages for that version of Python, in the releases installed here."""
    with TemporaryDirectory() as folder:
        flags = ["--no-deps", "--only-binary=:all:", "--python-version", python, "-q", "-d", folder]
        flags += [f"--platform={platform}" for platform in _PLATFORMS]
        pinned = [f"{name}=={version(name)}" for name in CARRIED]
        subprocess.run([sys.executable, "-m", "pip", "download", *flags, *pinned], check=True)
        for wheel in sorted(Path(folder).iterdir()):
            with zipfile.ZipFile(wheel) as files:
                for entry in files.infolist():
                    if not entry.is_dir() and not entry.filename.endswith(_UNUSED_SUFFIXES):
                        yield Path("site", entry.filename), files.read(entry)


def hub_files(repository: str) -> Files:
    """Yield a model's files as the hub's cache lays them out, with its kernels in bfloat16."""
    file = Path(hf_hub_download(repository, "model.safetensors"))
    model, revision = Path("hub", f"models--{repository.replace('/', '--')}"), file.parent.name
    snapshot = model / "snapshots" / revision
    yield model / "refs" / "main", revision.encode()
    yield snapshot / "config.json", Path(hf_hub_download(repository, "config.json")).read_bytes()
    rounded = {name: x.bfloat16() if x.ndim > 1 else x for name, x in load_file(file).items()}
    yield snapshot / file.name, save(rounded, {"format": "pt"})


def best_quality(files: list[Path], size: int, room: float) -> int:
    """Return the highest WebP quality at which the images take at most `room` bytes."""
    sample = files[:: max(1, len(files) // _SAMPLED)]
    for quality in _QUALITIES:
        each = np.mean([len(shrunk(file, size, quality)) for file in sample])
        if _MARGIN * each * len(files) <= room:
            return quality
    raise SystemExit(
        f"{max(room, 0) / 1e6:.1f} MB are left for {len(files):,} images, which is too little. "
        "Raise --megabytes, or lower --size or --per-class."
    )


def room_beside_checkout() -> int:
    """Return the bytes that the usual limit leaves beside the files that git does not ignore."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    taken = sum((ROOT / name).stat().st_size for name in names if (ROOT / name).is_file())
    return _USUAL_LIMIT - _SPARE_BYTES - taken


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def main(arguments: list[str] | None = None) -> None:
    """Make the bundle. Its `about.txt` comes last, and marks it as whole."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path, help="a folder, as domain/class/image")
    parser.add_argument("--to", type=Path, default=ROOT / "gpu-bundle")
    parser.add_argument("--megabytes", type=float, help="default: 64 MiB less the checkout")
    parser.add_argument("--weights", action="append", help="default: timm/resnet18.tv_in1k")
    parser.add_argument("--size", type=int, default=128, help="of the images, in pixels")
    parser.add_argument("--per-class", type=int, help="default: every image")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    flags = parser.parse_args(arguments)
    if not (files := chosen(flags.pacs, flags.per_class)):
        raise SystemExit(f"{flags.pacs} holds no images as domain/class/image.")
    limit = 1e6 * flags.megabytes if flags.megabytes else room_beside_checkout()

    flags.to.mkdir(parents=True, exist_ok=True)
    for name in ("about.txt", "images.tar.xz"):
        (flags.to / name).unlink(missing_ok=True)
    packages = chain(package_files(flags.python), [_WITHOUT_HEIF])
    pack(flags.to / "packages.tar.xz", packages, width=1, effort=2)
    repositories = flags.weights or ["timm/resnet18.tv_in1k"]
    weights = chain.from_iterable(map(hub_files, repositories))
    pack(flags.to / "weights.tar.xz", weights, width=2, effort=0)
    quality = best_quality(files, flags.size, limit - _bytes_in(flags.to))
    images = (("pacs" / name_of(file), shrunk(file, flags.size, quality)) for file in files)
    pack(flags.to / "images.tar.xz", images, width=1, effort=0)

    size = _bytes_in(flags.to)
    if size > limit:
        raise SystemExit(f"The bundle has {size / 1e6:.1f} MB, and may have {limit / 1e6:.1f}.")
    about = (
        f"The bundle has {size / 1e6:.1f} MB. Its {len(files):,} images are not the originals: "
        f"they have {flags.size} px, at WebP quality {quality}."
    )
    (flags.to / "about.txt").write_text(about + "\n")
    print(about)


if __name__ == "__main__":
    main()
