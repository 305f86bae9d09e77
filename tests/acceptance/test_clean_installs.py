"""The ways to install, in an environment that holds only the declared dependencies."""

import time
import venv

import pytest

from cas_core.store.workspace import Workspace
from tests.support.browser import ROOT, Visitor, serving
from tests.support.installed import build_wheel, call, run_a_study_and_visit_every_page

pytestmark = pytest.mark.acceptance


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The last commit, with the environment that `pip install -r requirements.txt` gives."""
    folder = tmp_path_factory.mktemp("clone")
    call("git", "clone", "--quiet", ROOT, folder)
    venv.create(folder / ".venv", with_pip=True, symlinks=True)
    call(".venv/bin/pip", "install", "-r", "requirements.txt", cwd=folder)
    return folder


def test_streamlit_run_shows_the_example_and_builds_the_demo(clone, browser):
    workspace = Workspace(clone / "cache")
    command = (clone / ".venv/bin/streamlit", "run", "app.py", "--server.port")
    with serving(workspace, command, clone) as server:
        user = Visitor(browser).open(server.url())
        print(f"The example is on screen {time.time() - server.process.create_time():.1f} s in.")
        assert user.finding.startswith("For sketch, take ")
        user.page.get_by_role("progressbar").first.wait_for()
        page = user.follow("A demo with images").page
        page.locator(".js-plotly-plot").first.wait_for(timeout=300_000)
        call(clone / ".venv/bin/cas", "cancel", "demo", "--workspace", workspace.path)
    assert workspace.study_names() == ["demo", "pacs-example"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_away_from_the_checkout_works(clone, source, tmp_path, browser):
    pip = clone / ".venv/bin/pip"
    call(pip, "uninstall", "--yes", "cas-dashboard")
    call(pip, "install", build_wheel(tmp_path) if source == "wheel" else f"git+{clone.as_uri()}")
    run_a_study_and_visit_every_page(clone / ".venv", tmp_path, browser)
