import pytest

from cas_core.study.reader import read_study
from tests.pages.conftest import run_page, started  # noqa: F401
from tests.runs.conftest import give, tiny_run  # noqa: F401
from tests.support.studies import write_study


@pytest.fixture
def planted(workspace, plugin):
    """Three models, with the sources a and b. `plugin` forgets what a test registers."""
    write_study(workspace, classes=5, domains="abc", learners=3, k_max=6, widths=(6, 6, 6))
    return read_study(workspace, "planted")
