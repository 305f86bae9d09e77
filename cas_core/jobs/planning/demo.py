"""The embedded demo: digits in four domains, built with no download."""

from pathlib import Path

from cas_core.data.digits import DESCRIPTION, write_digits
from cas_core.jobs.planning.runs import Report, plan_run
from cas_core.jobs.planning.wanted import Wanted
from cas_core.spec.requests.shipped import DemoRequest
from cas_core.spec.requests.training import RunRequest
from cas_core.store.workspace import Workspace


def plan_demo(workspace: Workspace, request: DemoRequest, report: Report) -> list[Wanted]:
    report("Drawing the digits")
    folder = workspace.path / "data" / ("digits-small" if request.small else "digits")
    size = {"per_class": 24, "classes": 4} if request.small else {}
    write_digits(folder, **size)
    workspace.study(request.study).create(DESCRIPTION)
    return [each for run in _runs(folder, request) for each in plan_run(workspace, run, report)]


def _runs(folder: Path, request: DemoRequest) -> list[RunRequest]:
    """The first fold also gets the models that make the r slider move."""
    run = RunRequest(data=str(folder), study=request.study, backbone=("convnet",))
    if request.small:
        run = run.replace(target="street", recipe={"pretrain_steps": 80, "steps": 30})
        return [run.replace(objective=("erm", "coral", "cirl")), run.replace(ratio=16)]
    objectives = ("erm", "irm", "coral", "dann", "cirl")
    return [run.replace(target=("none", "all"), objective=objectives), run.replace(ratio=(1, 16))]
