import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.support.installed import build_wheel, call, run_a_study_and_visit_every_page


@pytest.mark.acceptance
def test_the_wheel_runs_a_study_and_serves_every_page(tmp_path, browser):
    wheel, environment = build_wheel(tmp_path), tmp_path / "environment"
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"cas_core", "cas_dashboard"}

    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # Borrow this environment's dependencies. A path in a .pth file brings no editable install.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run_a_study_and_visit_every_page(environment, tmp_path, browser)
