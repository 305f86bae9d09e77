"""The runs that make the PACS example, of which an abridged copy is shipped."""

from cas_core.jobs.planning.runs import Report, plan_run
from cas_core.jobs.planning.wanted import Wanted
from cas_core.spec.requests.shipped import RebuildExampleRequest
from cas_core.spec.requests.training import RunRequest
from cas_core.store.workspace import Workspace

PER_CLASS = 150
BACKBONES = ("resnet18", "resnet50", "dinov2_small")
CREDIT = (
    "PACS was collected and labelled by Li, Yang, Song and Hospedales (“Deeper, Broader and Artier "
    "Domain Generalization”, ICCV 2017)."
)
DESCRIPTION = (
    f"{CREDIT} This study takes up to {PER_CLASS} of its images a class and "
    "domain. Each model is a frozen ResNet-18, ResNet-50 or DINOv2-S with adapters, trained by "
    "the quick preset (128 px, 80 steps, no augmentation) in bfloat16, with one seed. Its circuits "
    "are first-order effects on 16 images a class."
)


def plan_example(
    workspace: Workspace, request: RebuildExampleRequest, report: Report
) -> list[Wanted]:
    pool = example_pool(request.data, request.study)
    runs = [*fold_runs(pool.replace(target=("none", "all"))), ratio_run(pool)]
    return [each for run in runs for each in plan_run(workspace, run, report)]


def example_pool(data: str, study: str) -> RunRequest:
    return RunRequest(
        data=data,
        study=study,
        backbone=BACKBONES,
        objective=("erm", "irm", "coral", "dann"),
        max_per_class=PER_CLASS,
        recipe={"cpu_precision": "bfloat16"},
        extraction={"precision": "bfloat16"},
    )


def fold_runs(pool: RunRequest) -> list[RunRequest]:
    """CIRL passes two more copies of every image through the prefix, so one backbone has it."""
    return [pool, pool.replace(backbone=BACKBONES[0], objective="cirl")]


def ratio_run(pool: RunRequest) -> RunRequest:
    """Twins of the model to take, which the overview opens on, so that the r slider moves."""
    return pool.replace(target="none", backbone=BACKBONES[-1], objective="dann", ratio=(1, 16))
