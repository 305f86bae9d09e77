"""How fast the dashboard answers in a real browser, and how much memory its server takes.

    python -m benchmarks.dashboard [--repeats 11] [--interactions 500] [--only 7 65 48 345]

The studies are synthetic. A time runs from the release of the mouse button to the frame that shows
the redrawn figure, and every K is new to the server. The 345-class study takes 1.3 GB of disk.
"""

import argparse
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from playwright.sync_api import Locator

from cas_core.study.workspace import Workspace
from tests.support.browser import Server, Visitor, chromium, serving
from tests.support.studies import write_study

_STOPWATCH = """(element) => {
  const name = element.closest('[class*="st-key-chart-"]')?.className.match(/st-key-\\S+/)[0];
  const drawn = () => {
    if (!name) return document.querySelector("[data-framed]")?.style.cssText;
    const first = document.querySelector(`.${name} .js-plotly-plot`)?._fullData?.[0];
    return first && JSON.stringify([...(first.z?.[0] ?? first.x)]);
  };
  const before = drawn(), frame = () => new Promise(requestAnimationFrame);
  window.redraw = new Promise((done) => addEventListener("pointerup", async () => {
    const start = performance.now();
    const waiting = () => [undefined, before].includes(drawn());
    while (waiting() && performance.now() - start < 30e3) await frame();
    await frame();
    done(performance.now() - start);
  }, { once: true, capture: true }));
}"""


def timed_release(user: Visitor, figure: Locator) -> float:
    """Release the button that is held down, and give the milliseconds until the figure changes."""
    figure.evaluate(_STOPWATCH)
    user.page.mouse.up()
    milliseconds = user.page.evaluate("window.redraw")
    user.settle()
    return milliseconds


def slide(user: Visitor, chart: str, k: int) -> float:
    """Move K, and return the milliseconds until the chart is redrawn."""
    user.drag("k", k)
    return timed_release(user, user.plot(chart))


def click(user: Visitor, row: int, column: int) -> float:
    """Click a cell of S, and return the milliseconds until the page has framed it."""
    user.point_at("similarity", column, row)
    user.page.mouse.down()
    return timed_release(user, user.page.locator("body"))


def report(what: str, milliseconds: list[float]) -> None:
    spread = f"{min(milliseconds):.0f} to {max(milliseconds):.0f}"
    median = statistics.median(milliseconds)
    print(f"{what:<48}{median:7.0f} ms  ({spread}, n = {len(milliseconds)})", flush=True)


def drift_page(server: Server, user: Visitor, options: argparse.Namespace) -> None:
    steps = range(options.repeats)
    user.open(server.url("Drift", k=32, domain="none"))
    report("  slider to heatmap", [slide(user, "similarity", 31 - n) for n in steps])
    report("  click on a cell to its frame", [click(user, 1 + n % 6, n // 6) for n in steps])


def tune_page(server: Server, user: Visitor, options: argparse.Namespace) -> None:
    """The ranking is drawn last, after the heatmap and the circuit."""
    for chart, k in (("similarity", 44), ("ranking", 32)):
        user.open(server.url("Tune", k=k, domain="none"))
        times = [slide(user, chart, k - 1 - n) for n in range(options.repeats)]
        report(f"  slider to {chart}", times)


def ranking_page(server: Server, user: Visitor, options: argparse.Namespace) -> None:
    user.open(server.url("Ranking", k=32))
    times = [slide(user, "ranking", 31 - n) for n in range(options.repeats)]
    report("  slider to ranking", times)


def largest(server: Server, user: Visitor, options: argparse.Namespace) -> None:
    user.page.set_default_timeout(600_000)
    with peak_memory(server.process) as gigabytes:
        for visit in ("first visit, behind the progress bar", "second visit, from the cache"):
            start = time.perf_counter()
            user.page.goto(server.url("Drift", k=164, all=1, domain="none"))
            if visit.startswith("first"):
                user.page.get_by_role("button", name="Compute it").or_(
                    user.page.get_by_role("button", name="Cancel")
                ).wait_for()
                if user.page.get_by_role("button", name="Compute it").count():
                    user.page.get_by_role("button", name="Compute it").click()
            user.plot("similarity").wait_for()
            report(f"  {visit}", [1000 * (time.perf_counter() - start)])
            user.settle()
        times = [click(user, 20 + 29 * n % 300, 7 * n + 9) for n in range(options.repeats)]
        report("  click among all 345 × 345 cells", times)

        user.open(server.url("Drift", k=164, domain="none"))
        for n in range(options.interactions):
            if n % 50 == 49:
                slide(user, "similarity", 163 - n // 50)
            elif n % 10 == 9:
                user.follow("Mistakes").follow("Drift")
            else:
                click(user, 1 + n % 19, 1 + n % 17)
        now = server.process.memory_info().rss / 1e9
        print(f"  server after {options.interactions} interactions: {now:.2f} GB", end="")
        print(f", at its peak {gigabytes():.2f} GB")


@contextmanager
def peak_memory(process: psutil.Process) -> Iterator[Callable[[], float]]:
    samples, stop = [0], threading.Event()

    def sample() -> None:
        with suppress(psutil.NoSuchProcess):
            while not stop.wait(0.02):
                samples.append(process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    yield lambda: max(samples) / 1e9
    stop.set()


CASES = {
    "7": ("7 classes", {"pictures": True}, drift_page),
    "tune": ("Tune, 7 classes, 4 models", {"classes": 7}, tune_page),
    "65": ("65 classes", {"classes": 65, "learners": 1, "pictures": True}, drift_page),
    "48": ("48 models, 7 classes", {"learners": 48}, ranking_page),
    "345": (
        "345 classes, K = k_max = 164",
        {"classes": 345, "learners": 1, "widths": (256, 256, 256), "k_max": 164},
        largest,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=11, choices=range(1, 31), metavar="N")
    parser.add_argument("--interactions", type=int, default=500)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    with chromium() as browser:
        for title, shape, measure in map(CASES.__getitem__, options.only):
            print(title, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                workspace = Workspace(Path(folder))
                write_study(workspace, **shape)
                with serving(workspace) as server:
                    user = Visitor(browser)
                    measure(server, user, options)
                    user.context.close()


if __name__ == "__main__":
    main()
