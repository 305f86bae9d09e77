"""The embedded demo: digits in four domains, built with no download."""

from pathlib import Path
from typing import Any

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
    """Every fold's ranking first, then the learners that make the r slider move."""
    shared: dict[str, Any] = {"target": "all", "recipe": {}}
    objectives = ("erm", "irm", "coral", "dann", "cirl")
    ratios: tuple[int, ...] = (1, 16)
    if order.small:
        shared = {"target": "street", "recipe": {"pretrain_steps": 80, "steps": 30}}
        objectives, ratios = ("erm", "coral", "cirl"), (16,)
    run = RunOrder(data=str(folder), study=order.study, backbone=("convnet",), **shared)
    return [run.replace(objective=objectives), run.replace(ratio=ratios)]
