"""What a run would cost on this machine. It adds nothing to any study."""

from collections.abc import Sequence

from cas_core.data.catalog import Catalog
from cas_core.jobs.costs import sizes_of
from cas_core.jobs.estimate import Estimator, Speeds
from cas_core.jobs.tasks import unfinished
from cas_core.jobs.wanted import Wanted
from cas_core.jobs.warm import ask
from cas_core.spec.orders import Order
from cas_core.spec.task import Machine
from cas_core.store.run_folder import Estimate
from cas_core.store.workspace import Workspace


def preview(
    workspace: Workspace, order: Order, wanted: Sequence[Wanted], catalog: Catalog
) -> Estimate | None:
    """None when nothing is left to do. What cannot fit is refused, as the run would be."""
    study = workspace.study(workspace.spelled(order.study))
    if study.exists():
        study.manifest()
    if not (jobs := unfinished(study, wanted)):
        return None
    machine = _machine(workspace, None if order.scheduler else order.device)
    estimator = Estimator(workspace, study, jobs, sizes_of([catalog]))
    estimator.refuse_what_cannot_fit(machine)
    return estimator.estimate(machine, len(machine.devices))


def _machine(workspace: Workspace, device: str | None) -> Machine:
    """Only a worker can tell, and starting one takes seconds, so the answer is remembered."""
    if device:
        return ask("machine:describe", device)
    speeds = Speeds.of(workspace)
    if speeds.local is None:
        speeds.local = ask("machine:describe", None)
        speeds.save(workspace)
    return speeds.local
