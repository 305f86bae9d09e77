"""Time and peak memory of cataloguing a data set of DomainNet's shape.

    python benchmarks/listing.py [--files 600000]

Each file is a few bytes, and takes one disk block in the temporary folder. Decoding is left out,
because its cost is that of the images. Each step runs in a fresh process, so that its peak memory
is its own, and its CPU time is set against that of a bare walk with a `stat` of each file.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from PIL import Image

from cas_core.data.layouts import list_images
from cas_core.data.scan import scan
from cas_core.settings.measurements import DataOptions

DOMAINS, CLASSES = 6, 345


class FileMemory:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def get(self, key: str) -> bytes | None:
        return (self.folder / key).read_bytes() if (self.folder / key).exists() else None

    def set(self, key: str, value: bytes) -> None:
        (self.folder / key).write_bytes(value)


def build(top: Path, files: int) -> None:
    (top / "lists").mkdir()
    for domain in range(DOMAINS):
        lines = []
        for label in range(CLASSES):
            folder = f"domain_{domain}/class_{label}"
            (top / "images" / folder).mkdir(parents=True)
            for number in range(-(-files // (DOMAINS * CLASSES))):
                path = f"{folder}/domain_{domain}_{label:03}_{number:06}.jpg"
                (top / "images" / path).write_text(path)
                lines.append(f"{path} {label}\n")
        (top / "lists" / f"domain_{domain}_train.txt").write_text("".join(lines))


def bare_walk(top: Path) -> int:
    paths = (f"{folder}/{name}" for folder, _, names in os.walk(top / "images") for name in names)
    return sum(1 for _ in map(os.stat, paths))


def list_folders(top: Path) -> int:
    return len(list_images(top / "images", DataOptions()).rows)


def scan_folders(top: Path) -> int:
    blank = Image.new("RGB", (1, 1))
    with mock.patch.multiple(
        "cas_core.data.decoding", unpack=lambda *_: blank, perceptual_hash=lambda _: b""
    ):
        return len(scan(top / "images", memory=FileMemory(top / "memory")).catalog.images)


def scan_lists(top: Path) -> int:
    return len(scan(top / "lists", memory=FileMemory(top / "memory")).catalog.images)


def measure(step: Callable[[Path], int], top: Path) -> tuple[int, float, float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    count = step(top)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    return count, time.perf_counter() - wall, time.process_time() - cpu, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=600_000)
    steps = {
        "bare walk": bare_walk,
        "list folders": list_folders,
        "first scan, less decoding": scan_folders,
        "rescan, folders": scan_folders,
        "rescan, split lists": scan_lists,
    }
    with tempfile.TemporaryDirectory() as top:
        build(Path(top), parser.parse_args().files)
        bare = None
        for name, step in steps.items():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                count, wall, cpu, peak = pool.apply(measure, (step, Path(top)))
            bare = bare or cpu
            print(
                f"{name:26} {count:9,} files {wall:6.1f} s wall {cpu:6.1f} s CPU "
                f"{cpu / bare:5.1f} × bare {peak:5.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
