import subprocess
import sys

import pytest

from tests.support.browser import ROOT
from tests.support.studies import write_study

EVERY_PAGE_AND_KERNEL = """
import sys
from streamlit.testing.v1 import AppTest
from cas_core.settings.measurements import KERNELS
from pages.parts.links import page_files

app = AppTest.from_file(sys.argv[1], default_timeout=120)
visits = [(page, "treelet") for page in page_files()] + [("Drift", name) for name in KERNELS]
for page, kernel in visits:
    app.switch_page(page_files()[page])
    app.query_params.update(kernel=kernel, k="5")
    app.run()
    assert not app.exception, (page, app.exception)
    assert "torch" not in sys.modules, (page, kernel)
assert {"ot", "grakel"} <= set(sys.modules)
"""


@pytest.mark.acceptance
def test_no_page_or_kernel_imports_torch(workspace):
    write_study(workspace, classes=3, learners=2, widths=(16, 16), pictures=True)
    command = [sys.executable, "-c", EVERY_PAGE_AND_KERNEL, ROOT / "app.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
