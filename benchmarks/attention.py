"""How soon 8 images × 4 ResNet-18 models appear on the Attention page, in a real browser.

    CAS_TEST_PACS=path/to/PACS python -m benchmarks.attention [--image-size 224] [--workspace DIR]

Each time runs from a click on "Next" until the new grid is in the page: first for images that the
warm worker has not seen, and then for the same again, from the cache. CPU time is that of the
server and its worker. The models are barely trained, which changes no cost.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time

from cas_core.cli.main import main as cas
from cas_core.study.workspace import Workspace
from tests.support.browser import Server, Visitor, chromium, serving

TURNS = 4  # grids of 8 images
TILES = 8 * (1 + 4)
SOURCES = "[...document.querySelectorAll('.cas-maps img')].map(image => image.src)"


def build(workspace: Workspace, data: str, size: int) -> None:
    objectives = [f"--objective={name}" for name in ("erm", "coral", "dann", "cirl")]
    small = ["--class=dog", "--class=giraffe", "--class=guitar", f"--max-per-class={8 * TURNS}"]
    brief = ["--recipe=steps=12", "--recipe=batch_size=6", "--extraction=images_per_class=2"]
    flags = [*objectives, *small, *brief, "--mode=linear", f"--image-size={size}"]
    where = ["--study=maps", "--target=cartoon", f"--workspace={workspace.path}"]
    if status := cas(["run", data, *flags, *where]):
        sys.exit(status)


def cpu_seconds(server: Server) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in [server.process, *server.process.children()])


def turn(visitor: Visitor, server: Server) -> tuple[float, float]:
    page = visitor.page
    page.evaluate(f"window.before = {SOURCES}[0]")
    cpu, start = cpu_seconds(server), time.perf_counter()
    page.get_by_role("button", name="Next images").dispatch_event("click")
    page.wait_for_function(f"{SOURCES}[0] !== window.before && {SOURCES}.length === {TILES}")
    wall = time.perf_counter() - start
    visitor.settle()
    return wall, cpu_seconds(server) - cpu


def measure(workspace: Workspace) -> None:
    learners = ",".join(folder.id for folder in workspace.study("maps").learners())
    with serving(workspace) as server, chromium() as browser:
        start = time.perf_counter()
        visitor = Visitor(browser).open(server.url("Attention", study="maps", beside=learners))
        print(f"cold server and worker  {time.perf_counter() - start:6.2f} s")
        medians = []
        for name, turns in (("warm worker", TURNS - 1), ("from the cache", TURNS)):
            times = [turn(visitor, server) for _ in range(turns)]
            wall, cpu = map(statistics.median, zip(*times, strict=True))
            print(f"{name:22}  {wall:6.2f} s  {cpu:5.2f} CPU s  (median of {turns})")
            medians.append(wall)
    print(f"The cache is {medians[0] / medians[1]:.1f} times as fast.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument(
        "--workspace", help="Keeps the study. Delete its `derived` to measure again."
    )
    options = parser.parse_args()
    if not (data := os.environ.get("CAS_TEST_PACS")):
        parser.error("Set CAS_TEST_PACS to PACS's folder.")
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace.find(options.workspace or scratch)
        build(workspace, data, options.image_size)
        measure(workspace)


if __name__ == "__main__":
    main()
