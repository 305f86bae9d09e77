from datetime import timedelta

import pytest

from cas_core.jobs.execution.costs import sizes_of
from cas_core.jobs.execution.estimate import Estimator, Speeds, duration_words
from cas_core.jobs.execution.status import RunStatus, runs_of
from cas_core.jobs.planning.runs import read_data, run_wishes
from cas_core.jobs.planning.tasks import unfinished
from cas_core.spec.task import Machine, Outcome
from cas_core.store.files import write_record
from cas_core.store.records import now
from cas_core.store.run_folder import TaskProgress
from cas_core.store.space import bytes_in

MACHINE = Machine(name="Test", devices=("cpu",), gflops=50, memory=10**10)


@pytest.fixture
def estimator(workspace):
    def of(tiny_run):
        catalog = read_data(workspace, tiny_run.data, tiny_run, lambda stage: None).catalog
        jobs = unfinished(workspace.study("s"), run_wishes(tiny_run)(catalog))
        return Estimator(workspace, workspace.study("s"), jobs, sizes_of([catalog]))

    return of


def test_the_disk_estimate_is_near_what_a_real_run_took(undisturbed):
    estimate = runs_of(undisturbed, "s")[0].record.estimate
    learners = undisturbed.study("s").path / "learners"
    assert estimate.study_bytes == pytest.approx(bytes_in(learners), rel=0.15)
    assert estimate.cache_bytes >= undisturbed.derived.sizes()["shards"] / 2


def test_shared_work_is_charged_once_and_workers_divide_the_rest(estimator, tiny_run):
    pool = estimator(tiny_run.replace(backbone=("resnet50",), objective=("erm",), seed=range(8)))
    alone = pool.estimate(MACHINE, 1)
    first, *others = alone.learners.values()
    assert first > others[0] == others[-1]
    assert alone.seconds == pytest.approx(first + sum(others))
    assert pool.estimate(MACHINE, 1000).seconds == first


def test_measured_times_replace_the_guess(estimator, tiny_run, workspace):
    tiny_run = tiny_run.replace(backbone=("resnet18",), objective=("erm",), seed=(0, 1))
    first = estimator(tiny_run)
    guess = first.estimate(MACHINE, 1)
    one, other = guess.learners
    seconds = {"training": 70, "predictions": 4, "effects": 25, "sufficiency": 1}
    first.learn(one, MACHINE, Outcome(seconds=seconds))
    # A later calibration, perhaps on a busy machine, must not undo what was measured.
    learnt = estimator(tiny_run).estimate(MACHINE.replace(gflops=5), 1)
    assert (guess.measured, learnt.measured) == (False, True)
    assert learnt.learners[other] == pytest.approx(100)

    workspace.speeds_path.write_text("{")
    assert Speeds.of(workspace) == Speeds()


def test_time_left_follows_the_runs_own_pace(finished, workspace):
    (run,) = runs_of(workspace, "s")
    first, second = run.tasks
    write_record(run.folder.progress_path(second), TaskProgress())
    estimate = run.record.estimate.model_copy(
        update={"seconds": 4000, "learners": {first: 3000, second: 1000}}
    )
    late = {"estimate": estimate, "working_since": now() - timedelta(seconds=6000)}
    status = RunStatus(run.folder, run.record.model_copy(update=late), "running")
    assert status.share == 0.75
    assert status.seconds_left == pytest.approx(1900, rel=0.05)

    write_record(run.folder.progress_path(first), TaskProgress(share=0.001))
    early = late | {"working_since": now() - timedelta(seconds=500)}
    status = RunStatus(run.folder, run.record.model_copy(update=early), "running")
    assert status.seconds_left == pytest.approx(3500, rel=0.02)


def test_durations_are_rounded():
    words = [duration_words(seconds) for seconds in (0, 43, 59, 600, 9000, 259200)]
    assert words == ["5 s", "45 s", "1 min", "10 min", "2.5 h", "3.0 days"]
