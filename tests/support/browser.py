"""A real server and a real browser, both on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
PATIENCE = 90
STREAMLIT = (sys.executable, "-m", "streamlit", "run", "app.py", "--server.port")

expect.set_options(timeout=PATIENCE * 1000)

# The state is `notRunning` also just before a run starts, so it has to last a while.
_SETTLED = """() => {
  const app = document.querySelector('[data-testid=stApp]');
  const busy = app?.dataset.testScriptState !== 'notRunning'
    || !document.querySelector('.st-key-cas-navigation a')
    || document.querySelector('[data-testid=stSkeleton], [data-stale=true]')
    || document.querySelector('[class*="st-key-chart-"]:not(:has(.main-svg))');
  if (busy || !window.calmSince) window.calmSince = performance.now();
  return performance.now() - window.calmSince > 300;
}"""

_CELL = """(plot, [x, y]) => {
  const {xaxis, yaxis} = plot._fullLayout, box = plot.getBoundingClientRect();
  return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
}"""

_THUMB = """(input) => {
  const box = input.closest('[data-rac]').getBoundingClientRect();
  return [box.x + box.width / 2, box.y + box.height / 2];
}"""

# Words and numbers in sight, the sidebar's too. An icon is a word in a font of icons.
_WORDS = """() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), words = [];
  while (texts.nextNode()) {
    const text = texts.currentNode, parent = text.parentElement, range = new Range();
    if (!parent.checkVisibility({visibilityProperty: true, opacityProperty: true})
      || parent.closest('[data-testid=stIconMaterial], [class*=st-key-cas-linked] a')) continue;
    for (const word of text.data.matchAll(/\\S*[\\p{L}\\d]\\S*/gu)) {
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      const box = range.getBoundingClientRect();
      if (box.width && box.top < innerHeight) words.push(word[0]);
    }
  }
  return words;
}"""


class Server:
    def __init__(self, process, port):
        self.process = process
        self.address = f"http://127.0.0.1:{port}"

    def url(self, page="", **params):
        return f"{self.address}/{page}?{urlencode(params)}"


@contextmanager
def serving(workspace, command=STREAMLIT, folder=ROOT, **environment):
    """The dashboard on a workspace, until the block ends. The port is added to `command`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment |= {"CAS_WORKSPACE": str(workspace.path), "STREAMLIT_SERVER_HEADLESS": "true"}
    process = psutil.Popen(
        [*command, str(port)],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + PATIENCE
        while not _listening(port):
            assert process.poll() is None and time.monotonic() < deadline, "No server started."
            time.sleep(0.1)
        yield Server(process, port)
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def chromium():
    """The system's Chromium, or else Playwright's own. It can resolve no host's name."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        yield browser
        browser.close()


class Visitor:
    """One browser of its own at 1280 × 720. `page` is Playwright's."""

    def __init__(self, browser, scheme="light"):
        self.context = browser.new_context(
            viewport={"width": 1280, "height": 720}, color_scheme=scheme, reduced_motion="reduce"
        )
        self.page = self.context.new_page()
        self.page.set_default_timeout(PATIENCE * 1000)
        self.requests = []
        self.errors = []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))

    def open(self, url):
        self.page.goto(url)
        return self.settle()

    def settle(self):
        """Wait for the page to be drawn. Fail on a traceback, or a request to another host."""
        self.page.evaluate("window.calmSince = 0")
        self.page.wait_for_function(_SETTLED, polling=50)
        problems = self.page.get_by_test_id("stException").all_inner_texts() + self.errors
        problems += [u for u in self.requests if urlsplit(u).hostname not in ("127.0.0.1", None)]
        assert not problems, problems
        return self

    @property
    def finding(self):
        return self.page.locator(".cas-finding").first.inner_text()

    @property
    def text(self):
        return self.page.get_by_test_id("stMain").inner_text()

    @property
    def words_in_sight(self):
        return self.page.evaluate(_WORDS)

    @property
    def sidebar(self):
        """What each control of the sidebar is set to."""
        inputs = self.page.get_by_test_id("stSidebar").locator("input")
        return inputs.evaluate_all("inputs => inputs.map(input => input.value)")

    def follow(self, label):
        self.page.get_by_role("link", name=label).first.click()
        return self.settle()

    def press(self, label):
        self.page.get_by_role("button", name=label).first.click()
        return self.settle()

    def choose(self, name, option):
        """Choose in the select box that is bound to the parameter `name`."""
        self.page.locator(f".st-key-bound-{name} input").click()
        self.page.get_by_role("option", name=option, exact=True).click()
        return self.settle()

    def nudge(self, name, key="ArrowLeft"):
        """Move the slider that is bound to the parameter `name` by one step."""
        self.page.locator(f".st-key-bound-{name}").get_by_role("slider").press(key)
        return self.settle()

    def drag(self, name, value):
        """Drag a slider of whole numbers to `value`, and keep the mouse button down."""
        slider = self.page.locator(f".st-key-bound-{name}").get_by_role("slider")
        x, y = slider.evaluate(_THUMB)
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        while gap := value - int(slider.input_value()):
            x += 0.5 * gap
            self.page.mouse.move(x, y)

    def plot(self, name):
        return self.page.locator(f".st-key-chart-{name} .js-plotly-plot")

    def point_at(self, name, x, y):
        """Move the mouse to a point of a chart, in the units of its axes."""
        self.plot(name).scroll_into_view_if_needed()
        self.page.mouse.move(*self.plot(name).evaluate(_CELL, [x, y]), steps=2)
        self.plot(name).locator(".hovertext").wait_for()
        # Plotly clicks what it last hovered over, and looks only every 50 ms.
        self.page.wait_for_timeout(120)

    def click_point(self, name, x, y):
        self.point_at(name, x, y)
        self.page.mouse.down()
        self.page.mouse.up()
        return self.settle()

    def download(self, button):
        with self.page.expect_download() as started:
            button.click()
        return Path(started.value.path()).read_bytes()
