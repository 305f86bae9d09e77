"""The ways to install, in an environment that holds only the declared dependencies."""

import time
import venv
import zipfile

import pytest

from cas_core.study.workspace import Workspace
from pages.parts.links import HOME, page_files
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


def test_streamlit_run_opens_on_pictures_and_trains_nothing(clone, browser):
    workspace = Workspace(clone / "cache")
    command = (clone / ".venv/bin/streamlit", "run", "app.py", "--server.port")
    with serving(workspace, command, clone) as server:
        user = Visitor(browser).open(server.url())
        print(f"The example is on screen {time.time() - server.process.create_time():.1f} s in.")
        assert user.finding.startswith("For street, take ")
        assert user.page.locator("img").count() > 4
        findings = {user.follow(name).finding for name in page_files() if name != HOME}
        assert len(findings) == len(page_files()) - 1
    assert workspace.study_names() == ["digits-example", "pacs-example"]
    assert not list(workspace.path.glob("runs/*/*"))


def test_the_wheel_claims_neither_app_nor_pages(tmp_path):
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(build_wheel(tmp_path)).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"cas_core", "cas_dashboard"}


def test_an_install_from_git_works_away_from_the_checkout(clone, tmp_path, browser):
    """pip builds the wheel and installs that, so this is the wheel's test too."""
    pip = clone / ".venv/bin/pip"
    call(pip, "uninstall", "--yes", "cas-dashboard")
    call(pip, "install", f"git+{clone.as_uri()}")
    run_a_study_and_visit_every_page(clone / ".venv", tmp_path, browser)
