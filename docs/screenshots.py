"""Takes the manual's screenshots from the digits example: `python -m docs.screenshots`."""

from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from cas_core.study.workspace import Workspace
from tests.support.browser import Visitor, chromium, serving

# Each picture is reached by this link of the overview, so all show the model to take.
LINKS = {"mistakes": "Mistakes", "circuits": "Circuits", "drift": "See why they drift"}


def save(user: Visitor, name: str) -> None:
    path = Path(__file__).with_name("images") / f"{name}.webp"
    Image.open(BytesIO(user.page.screenshot())).save(path, quality=90)


def main() -> None:
    with (
        TemporaryDirectory() as folder,
        serving(Workspace(Path(folder))) as server,
        chromium() as browser,
    ):
        user = Visitor(browser)
        save(user.open(server.url()), "overview")
        for name, link in LINKS.items():
            save(user.open(server.url()).follow(link), name)


if __name__ == "__main__":
    main()
