"""Adds a live module to a study. It is measured in this process, which already has torch."""

from collections.abc import Sequence
from typing import Any

from filelock import Timeout

from cas_core.errors import CasError
from cas_core.jobs.execution.executors import call
from cas_core.jobs.planning.adding import Addition
from cas_core.jobs.planning.tasks import check_images, register
from cas_core.spec.learner import LearnerSpec
from cas_core.spec.requests.adding import AddingRequest
from cas_core.store.upkeep import drop_damaged, mend_study
from cas_core.store.workspace import Workspace


def add_live(
    workspace: Workspace, request: AddingRequest, module: Any, sites: Sequence[str], name: str
) -> None:
    if request.device or request.scheduler:
        raise CasError("A live module is measured in this process, on the device where it lies.")
    try:
        with workspace.study_lock(request.study).acquire(blocking=False):
            addition = Addition(workspace, request, _quietly)
            recipe = addition.recipe()
            live = call("live:Live", module, sites, recipe.preprocessing.size)
            spec = LearnerSpec(
                backbone=live.found.backbone, weights=live.key, ratio=None, recipe=recipe
            )
            wanted = addition.want(name, spec, live.found, live_sites=live.sites)
            mend_study(addition.study, _quietly)
            addition.record_data()
            check_images(workspace, request.study, addition.catalog, _quietly)
            folder = addition.study.learner(wanted.id)
            drop_damaged(folder, _quietly)
            register(folder, wanted.record, _quietly)
            live.measure(workspace.path, request.study, wanted.id, wanted.measurements)
    except Timeout as error:
        raise CasError(f"A run holds the study {request.study!r}. Try again after it.") from error


def _quietly(message: str) -> None:
    """A library call prints nothing."""
