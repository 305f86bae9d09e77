"""How fast the dashboard answers in a real browser, on synthetic studies.

    python -m benchmarks.dashboard [--repeats 7] [--only 7 65 48 345]

A time runs from the mouse's event to the frame that shows the redrawn figure. Each K is new to the
server's matrices and noise floors. The 345-class study takes 1.3 GB of disk.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from cas_core.study.workspace import Workspace
from tests.support.browser import Server, Visitor, chromium, serving
from tests.support.studies import write_study

_STOPWATCH = """(plot, event) => {
  const { chart } = plot.parentElement.parentElement, before = chart.drawn;
  const frame = () => new Promise(requestAnimationFrame);
  window.redraw = new Promise((done, fail) => addEventListener(event, async ({ timeStamp }) => {
    while (chart.drawn === before && performance.now() - timeStamp < 30e3) await frame();
    if (chart.drawn === before) fail(new Error("The figure was not redrawn."));
    await frame();
    done(performance.now() - timeStamp);
  }, { once: true, capture: true }));
}"""
_PIXELS_DRAGGED = 6  # a few steps of K, so that it never reaches the slider's end


def report(what: str, milliseconds: list[float]) -> None:
    """Print the median and the range of some times."""
    spread = f"{min(milliseconds):.0f} to {max(milliseconds):.0f}"
    print(f"  {what:<44}{statistics.median(milliseconds):7.0f} ms  ({spread})", flush=True)


def time_slider(server: Server, user: Visitor, page: str, chart: str, repeats: int) -> None:
    """Drag K down and release it, again and again. A ranking waits for the release."""
    epsilon = 3e-4 if page == "Tune" else 1e-4  # so that Drift has cached nothing for Tune
    user.open(server.url(page, study="planted", k=32, epsilon=epsilon, domain="none"))
    thumb = user.page.locator(".st-key-bound-k").get_by_test_id("stSliderThumbValue")
    mouse, dragged, released = user.page.mouse, [], []
    for _ in range(repeats):
        thumb.locator("..").hover()
        box = thumb.locator("..").bounding_box()
        assert box is not None
        mouse.down()
        user.plot(chart).evaluate(_STOPWATCH, "pointermove")
        mouse.move(box["x"] + box["width"] / 2 - _PIXELS_DRAGGED, box["y"] + box["height"] / 2)
        if chart == "similarity":
            dragged.append(user.page.evaluate("window.redraw"))
        user.plot(chart).evaluate(_STOPWATCH, "pointerup")
        mouse.up()
        released.append(user.page.evaluate("window.redraw"))
        user.settle()
    if dragged:
        report(f"{page}: {chart}, while dragged", dragged)
    report(f"{page}: {chart}, after the release", released)


def heatmaps(server: Server, user: Visitor, repeats: int) -> None:
    """Time the heatmap of both pages that have one."""
    time_slider(server, user, "Drift", "similarity", repeats)
    time_slider(server, user, "Tune", "similarity", repeats)


def ranking(server: Server, user: Visitor, repeats: int) -> None:
    """Time the bars of the Ranking page."""
    time_slider(server, user, "Ranking", "ranking", repeats)


def first_heatmap(server: Server, user: Visitor, repeats: int) -> None:
    """Time a visit that finds nothing cached, on a server that has shown another study."""
    for k in (30, 164):
        user.open(server.url("Drift", study="small"))
        start = time.perf_counter()
        user.page.goto(server.url("Drift", study="planted", k=k, domain="none"))
        user.plot("similarity").wait_for()
        report(f"the first heatmap at K = {k}", [1000 * (time.perf_counter() - start)])
        user.settle()


CASES = {
    "7": ("7 classes", {"pictures": True}, heatmaps),
    "65": ("65 classes", {"classes": 65, "learners": 1, "pictures": True}, heatmaps),
    "48": ("48 models, 7 classes", {"learners": 48}, ranking),
    "345": (
        "345 classes",
        {"classes": 345, "learners": 1, "widths": (256, 256, 256), "k_max": 164},
        first_heatmap,
    ),
}


def main() -> None:
    """Serve each case's study, and time it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7, choices=range(1, 8), metavar="N")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    with chromium() as browser:
        for title, shape, measure in map(CASES.__getitem__, options.only):
            print(title, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                workspace = Workspace(Path(folder))
                write_study(workspace, "small", learners=1)
                write_study(workspace, **shape)
                with serving(workspace) as server:
                    user = Visitor(browser)
                    measure(server, user, options.repeats)
                    user.context.close()


if __name__ == "__main__":
    main()
