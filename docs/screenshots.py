"""Takes the manual's screenshots from the digits example: `python -m docs.screenshots`."""

from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from cas_core.study.workspace import Workspace
from tests.support.browser import Visitor, chromium, serving

# With no selection in its address, each opens on the model to take and its worst class.
PAGES = {"overview": "", "mistakes": "Mistakes", "drift": "Drift", "circuits": "Circuits"}


def save(user: Visitor, name: str) -> None:
    """Write what the browser shows to `docs/images`."""
    path = Path(__file__).with_name("images") / f"{name}.webp"
    Image.open(BytesIO(user.page.screenshot())).save(path, quality=90)


def main() -> None:
    """Serve an empty workspace, which opens on the digits, and take each picture."""
    with (
        TemporaryDirectory() as folder,
        serving(Workspace(Path(folder))) as server,
        chromium() as browser,
    ):
        user = Visitor(browser)
        for name, page in PAGES.items():
            save(user.open(server.url(page)), name)


if __name__ == "__main__":
    main()
