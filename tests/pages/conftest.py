from unittest.mock import Mock

import pytest
from streamlit.testing.v1 import AppTest

from cas_core.study.workspace import Workspace
from pages.parts.links import page_files
from tests.support.browser import PATIENCE, ROOT, Visitor, serving
from tests.support.studies import NEW_DOMAIN, write_study


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """The server's workspace. It holds `planted`; add studies under names of your own."""
    workspace = Workspace(tmp_path_factory.mktemp("served"))
    write_study(workspace, ratios=(16,), pictures=True)
    return workspace


@pytest.fixture(scope="session")
def camera(tmp_path_factory):
    """A study with a held-out and an assessed domain, and no weights. Leave it as it is."""
    workspace = Workspace(tmp_path_factory.mktemp("camera"))
    write_study(workspace, **NEW_DOMAIN | {"weights": False}, pictures=True)
    return workspace


@pytest.fixture(scope="session")
def server(served):
    with serving(served) as running:
        yield running


@pytest.fixture
def visit(server, browser):
    """`visit("Drift", study="planted", k=10)` opens a page in a new browser."""
    visitors = []

    def visit(page="", **params):
        visitors.append(Visitor(browser))
        return visitors[-1].open(page if page.startswith("http") else server.url(page, **params))

    yield visit
    for visitor in visitors:
        visitor.context.close()


@pytest.fixture
def run_page(monkeypatch):
    """`run_page(workspace, "Drift", k=10)` runs a page without a browser, and gives the AppTest."""
    # Each new AppTest would spend a second on looking for installed components, and none is used.
    monkeypatch.setattr("streamlit.components.v2.manifest_scanner.scan_component_manifests", list)
    monkeypatch.setattr("pages.parts.previews.SECONDS", 0)  # only a browser shows them

    def run_page(workspace, page, **params):
        monkeypatch.setenv("CAS_WORKSPACE", str(workspace.path))
        app = AppTest.from_file(ROOT / "app.py", default_timeout=PATIENCE)
        app.switch_page(page_files()[page])
        app.query_params.update({name: str(value) for name, value in params.items()})
        app.run()
        assert not app.exception
        return app

    return run_page


@pytest.fixture
def started(monkeypatch):
    """Runs are recorded, but no process carries them out."""
    monkeypatch.setattr("cas_core.runs.runner.subprocess", Mock())


@pytest.fixture
def asked_runs(monkeypatch):
    """The requests of the runs that pages start. None is recorded or carried out."""
    requests = []
    monkeypatch.setattr("pages.parts.activity.start_run", lambda _, *asked: requests.extend(asked))
    return requests
