"""The embedded demo: digits in four domains, built with no download."""

from pathlib import Path

from cas_core.data.digits import DESCRIPTION, write_digits
from cas_core.jobs.planning import Report, plan_run
from cas_core.jobs.wanted import Wanted
from cas_core.spec.orders import DemoOrder, RunOrder
from cas_core.store.workspace import Workspace


def plan_demo(workspace: Workspace, order: DemoOrder, report: Report) -> list[Wanted]:
    report("Drawing the digits")
    folder = workspace.path / "data" / ("digits-small" if order.small else "digits")
    size = {"per_class": 24, "classes": 4} if order.small else {}
    write_digits(folder, **size)
    workspace.study(order.study).create(DESCRIPTION)
    return [each for run in _runs(folder, order) for each in plan_run(workspace, run, report)]


def _runs(folder: Path, order: DemoOrder) -> list[RunOrder]:
    """The first fold also gets the learners that make the r slider move."""
    run = RunOrder(data=str(folder), study=order.study, backbone=("convnet",))
    if order.small:
        run = run.replace(target="street", recipe={"pretrain_steps": 80, "steps": 30})
        return [run.replace(objective=("erm", "coral", "cirl")), run.replace(ratio=16)]
    objectives = ("erm", "irm", "coral", "dann", "cirl")
    return [run.replace(target=("none", "all"), objective=objectives), run.replace(ratio=(1, 16))]
