"""The project as a user installs it, away from the checkout."""

import json
import subprocess
import sys

from cas_core.study.workspace import Workspace
from pages.parts.links import HOME, page_files
from tests.support.browser import ROOT, Visitor, serving
from tests.support.images import write_shapes

_TINY_RUN = [
    *("--study", "shapes", "--target", "c", "--backbone", "convnet"),
    *("--objective", "erm", "--objective", "coral"),
    *("--recipe", "steps=6", "--recipe", "pretrain_steps=6", "--extraction", "images_per_class=2"),
]


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def build_wheel(folder):
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


def run_a_study_and_visit_every_page(environment, folder, browser):
    """With the `cas` of a virtual environment, from `folder`."""
    cas, workspace = environment / "bin" / "cas", Workspace(folder / "workspace")
    where = "import cas_core; print(cas_core.__file__)"
    assert call(environment / "bin" / "python", "-c", where, cwd=folder).startswith(
        str(environment)
    )

    shapes = write_shapes(folder / "shapes", per_class=6)
    call(cas, "--workspace", workspace.path, "run", shapes, *_TINY_RUN, cwd=folder)
    rows = json.loads(call(cas, "--workspace", workspace.path, "rank", "shapes", "--json"))
    (star,) = (row for row in rows if row["is_model_to_take"])
    with serving(workspace, (cas, "app", "--port"), folder) as server:
        visitor = Visitor(browser).open(server.url("Ranking"))
        assert star["label"] in visitor.finding
        findings = {visitor.follow(name).finding for name in page_files() if name != HOME}
        assert len(findings) == len(page_files()) - 1
        assert visitor.follow(HOME).finding
        visitor.context.close()
