"""Who gets which task, with workers that only pretend."""

from concurrent.futures import Executor, Future

import pytest
from pebble import ProcessExpired

from cas_core.runs.runner import Runner, new_run
from cas_core.settings.tasks import DescribeMachine, Machine, TaskResult

TWO_GPUS = Machine(name="GPU", devices=("cuda:0", "cuda:1"), memory=10**9)


@pytest.fixture
def pretend(workspace, monkeypatch):
    """Run a request. `answer(task)` gives each outcome, or an exception."""

    def run(tiny_run, answer, machine=TWO_GPUS):
        class Pretender(Executor):
            def submit(self, call, request):
                future = Future()
                found = machine if isinstance(request, DescribeMachine) else answer(request.task)
                (future.set_exception if isinstance(found, Exception) else future.set_result)(found)
                return future

        monkeypatch.setattr("cas_core.workers.WorkerProcess", Pretender)
        return Runner(workspace, new_run(workspace, [tiny_run.replace(device=None)])).run()

    return run


def test_every_gpu_works_and_each_prefix_is_finished_before_the_next(pretend, tiny_run):
    tasks = []
    pool = tiny_run.replace(backbone=("resnet18", "resnet50"), target=("a", "b"))
    status = pretend(pool, lambda task: tasks.append(task) or TaskResult())
    assert len(status.finished) == len(tasks) == 8
    for device in ("cuda:0", "cuda:1"):
        backbones = [task.learner[:8] for task in tasks if task.device == device]
        assert backbones == ["resnet18"] * 2 + ["resnet50"] * 2


@pytest.mark.parametrize(
    ("backbone", "models", "gigabytes", "workers", "threads"),
    [
        ("resnet18", 1, 64, 1, [4]),
        ("resnet18", 3, 64, 3, [4, 2, 2]),
        ("resnet18", 7, 64, 4, [4, 1, 1, 1, 1, 2, 2]),
        ("resnet18", 4, 4, 2, [4, 2, 2, 4]),
        ("resnet18", 2, 1, 1, [4, 4]),
        ("convnet", 3, 64, 1, [1, 1, 1]),
    ],
)
def test_models_share_the_cores_as_far_as_memory_goes(
    pretend, tiny_run, backbone, models, gigabytes, workers, threads
):
    tasks = []
    machine = Machine(name="CPU", devices=("cpu",), threads=4, memory=gigabytes * 10**9)
    pool = tiny_run.replace(backbone=backbone, objective="erm", seed=tuple(range(models)))
    status = pretend(pool, lambda task: tasks.append(task) or TaskResult(), machine=machine)
    assert status.record.hardware == (f"{workers} × CPU worker" if workers > 1 else "one CPU")
    assert [task.threads for task in tasks] == threads


def test_each_fold_of_convnet_stays_with_one_worker(pretend, tiny_run, workspace):
    tasks = []
    pretend(tiny_run.replace(target=("a", "b")), lambda task: tasks.append(task) or TaskResult())
    study = workspace.study("s")
    shares = {(task.device, study.learner(task.learner).record().target) for task in tasks}
    assert shares == {("cuda:0", "a"), ("cuda:1", "b")}


def test_a_learner_that_keeps_killing_its_worker_fails_alone(pretend, tiny_run, workspace):
    tried = []

    def answer(task):
        tried.append(task.learner.split("-")[1])
        return ProcessExpired("killed", code=-9) if tried[-1] == "erm" else TaskResult()

    status = pretend(tiny_run, answer)
    ((cause, (learner,)),) = status.failures.items()
    assert "want of memory" in cause
    assert workspace.study("s").learner(learner).failure().message == cause
    assert sorted(tried) == ["coral", "erm", "erm"]


def test_a_backbone_that_fails_takes_only_its_own_learners(pretend, tiny_run):
    def answer(task):
        return (
            TaskResult(failure="Gone.", reach="prefix")
            if "18" in task.learner[:8]
            else TaskResult()
        )

    status = pretend(tiny_run.replace(backbone=("resnet18", "resnet50"), seed=(0, 1)), answer)
    assert (len(status.failures["Gone."]), len(status.finished)) == (4, 4)
