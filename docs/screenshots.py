"""Takes the README's screenshot from the digits demo: `cas demo && python -m docs.screenshots`."""

from pathlib import Path

from cas_core.store.workspace import Workspace
from tests.support.browser import Visitor, chromium, serving

if __name__ == "__main__":
    with serving(Workspace.find()) as server, chromium() as browser:
        page = Visitor(browser).open(server.url("Drift", study="demo")).page
        page.screenshot(path=Path(__file__).with_name("images") / "drift.png")
