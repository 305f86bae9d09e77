"""What a run would cost on this machine. It adds nothing to any study."""

import os
from functools import partial
from pathlib import Path

from cas_core.data.catalog import Catalog
from cas_core.jobs.execution.cores import side_by_side
from cas_core.jobs.execution.estimate import Forecast, for_today
from cas_core.jobs.execution.warm import ask
from cas_core.jobs.planning.backbone_units import foreseen
from cas_core.jobs.planning.joining import joined
from cas_core.jobs.planning.runs import run_wishes
from cas_core.jobs.planning.tasks import Job, unfinished
from cas_core.spec.backbones import hub_repository
from cas_core.spec.names import DEVICE_VARIABLE
from cas_core.spec.requests.adding import AddModelRequest
from cas_core.spec.requests.data import DataRequest
from cas_core.spec.requests.training import RunRequest
from cas_core.spec.task import Machine, Pace, Rehearsal
from cas_core.store.run_folder import Estimate
from cas_core.store.saved_models import checkpoint_in, shards_of
from cas_core.store.workspace import Workspace

_TYPICAL = "resnet50"  # stands in for an architecture that only its checkpoint names


def preview(
    workspace: Workspace, request: RunRequest | AddModelRequest, catalog: Catalog
) -> Estimate | None:
    """None when nothing is left to do. What cannot fit is refused, as the run would be."""
    study = workspace.study(workspace.spelled(request.study))
    edition = study.presets()
    if isinstance(request, RunRequest):
        wanted = run_wishes(request, edition=edition)(catalog)
        jobs, copied = unfinished(study, joined(study, wanted)), 0
    else:
        jobs, copied = _stand_ins(request, catalog), sum(map(_size, request.checkpoint))
    if not jobs:
        return None
    device = None if request.scheduler else request.device
    device = device or os.environ.get(DEVICE_VARIABLE)
    machine = for_today(workspace, Machine, partial(ask, "machine:describe", device), device)

    def rehearse(rehearsal: Rehearsal) -> Pace:
        return ask("rehearsing:rehearse", rehearsal, machine.devices[0])

    later, sharing = foreseen(jobs, [request]), side_by_side(machine, jobs)
    forecast = Forecast(workspace, study, jobs, [catalog], machine, rehearse, later, sharing)
    forecast.refuse_what_cannot_fit()
    estimate = forecast.estimate(sharing * len(machine.devices))
    return estimate.model_copy(update={"study_bytes": estimate.study_bytes + copied})


def _stand_ins(request: AddModelRequest, catalog: Catalog) -> list[Job]:
    """Only a worker can read a checkpoint. Measuring one costs what a fine-tuned model's does."""
    asked = request.asked()
    size = asked.usual_size(request.backbone)
    shared = {name: getattr(request, name) for name in DataRequest.model_fields} | {
        "image_size": size
    }
    alike = RunRequest.parse(
        data="",
        backbone=(request.backbone or _TYPICAL,),
        finetune=True,
        sites=asked.scheme,
        seed=tuple(range(len(request.checkpoint))),
        **shared,
    )
    return [Job(each, False, each.measurements) for each in run_wishes(alike)(catalog)]


def _size(checkpoint: str) -> int:
    if hub_repository(checkpoint):
        return 0  # a preview downloads nothing
    return sum(shard.stat().st_size for shard in shards_of(checkpoint_in(Path(checkpoint))))
