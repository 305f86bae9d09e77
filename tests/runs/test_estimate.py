from datetime import timedelta

import pytest

from cas_core.engine.rehearsing import extrapolated
from cas_core.runs.forecast import Forecast, duration_words
from cas_core.runs.plans import read_data, run_wishes
from cas_core.runs.tasks import unfinished
from cas_core.settings.tasks import Machine, Pace
from cas_core.study.files import bytes_in, write_record
from cas_core.study.progress import RunStatus, TaskProgress, runs_of
from cas_core.study.records import now

MACHINE = Machine(name="Test", devices=("cpu",), memory=10**10)
PACE = Pace(timed=True, step=7, caching_image=3, cached_image=1000)


@pytest.fixture
def forecast(workspace):
    def of(request, rehearse=lambda rehearsal: PACE):
        study = workspace.study("s")
        catalog = read_data(workspace, request.data, request, lambda stage: None).catalog
        jobs = unfinished(study, run_wishes(request)(catalog))
        return Forecast(workspace, study, jobs, [catalog], MACHINE, rehearse)

    return of


@pytest.fixture
def pool(tiny_run):
    return tiny_run.replace(backbone=("resnet50",), objective=("erm",), seed=range(8))


def test_the_disk_estimate_is_near_what_a_real_run_took(undisturbed):
    estimate = runs_of(undisturbed, "s")[0].record.estimate
    learners = undisturbed.study("s").path / "learners"
    assert estimate.measured
    assert estimate.study_bytes == pytest.approx(bytes_in(learners), rel=0.15)
    assert estimate.cache_bytes == pytest.approx(undisturbed.derived.sizes()["shards"], rel=0.15)


def test_shared_work_is_charged_once_and_workers_divide_the_rest(forecast, pool):
    alone = forecast(pool).estimate(1)
    first, *others = alone.learners.values()
    assert first - others[0] == pytest.approx(3 * alone.cache_bytes / 1000, rel=0.01)
    assert others[0] == others[-1]
    assert alone.seconds == pytest.approx(first + sum(others))
    assert forecast(pool).estimate(1000).seconds == first


def test_each_further_step_costs_what_was_timed(forecast, pool):
    longer = pool.replace(recipe=pool.recipe | {"steps": pool.recipe["steps"] + 100})
    more = forecast(longer).estimate(1).seconds - forecast(pool).estimate(1).seconds
    assert more == pytest.approx(8 * 100 * PACE.step)


def test_models_that_cost_the_same_are_timed_once(forecast, pool, workspace):
    rehearsals = []
    workspace.path.mkdir()
    (workspace.path / "speeds.json").write_text('{"local": {"gflops": 1}}')  # from release 0.1
    for rate in (0.1, 0.2):
        recipe = pool.recipe | {"learning_rate": rate}
        request = pool.replace(objective=("erm", "irm"), ratio=(2, 4), recipe=recipe)
        forecast(request, lambda rehearsal: rehearsals.append(rehearsal) or PACE)
    assert [rehearsal.spec.ratio for rehearsal in rehearsals] == [2, 4]


@pytest.mark.parametrize(("overhead", "each"), [(0, 2), (0.02, 0.01), (0.004, 1e-5), (1, 0.4)])
def test_a_few_small_timings_give_a_large_batchs_time(overhead, each):
    timed = []
    seconds = extrapolated(lambda n: timed.append(overhead + each * n) or timed[-1], 96)
    assert seconds == pytest.approx(overhead + each * 96)
    assert sum(timed) < max(0.6, seconds / 5)


def running(run, seconds_in):
    first, second = run.tasks
    estimate = run.record.estimate.model_copy(
        update={"seconds": 4000, "learners": {first: 3000, second: 1000}, "afterwards": 0}
    )
    changes = {"estimate": estimate, "working_since": now() - timedelta(seconds=seconds_in)}
    return RunStatus(run.folder, run.record.model_copy(update=changes), "running")


@pytest.mark.parametrize("slower", [0.25, 1, 4, 20])
@pytest.mark.parametrize("share", [0.1, 0.6])
def test_after_a_tenth_the_time_left_is_right_within_a_factor_of_two(
    finished, workspace, slower, share
):
    (run,) = runs_of(workspace, "s")
    for learner, own in zip(run.tasks, (share * 4 / 3, 0), strict=True):
        write_record(run.folder.progress_path(learner), TaskProgress(share=own))
    status = running(run, 4000 * slower * share)
    assert status.share == pytest.approx(share)
    assert 0.5 < status.seconds_left / (4000 * slower * (1 - share)) < 2


def test_progress_moves_while_a_task_is_silent_but_never_past_its_stage(finished, workspace):
    (run,) = runs_of(workspace, "s")
    first, shares = next(iter(run.tasks)), []
    for silence in (60, 600, 10**6):
        report = TaskProgress(share=0.1, ahead=0.5, written=now() - timedelta(seconds=silence))
        write_record(run.folder.progress_path(first), report)
        shares.append(running(run, silence).tasks[first].share)
    assert shares == pytest.approx([0.12, 0.29, 0.6], abs=0.005)


def test_durations_are_rounded():
    words = [duration_words(seconds) for seconds in (0, 43.2, 59.7, 610, 9000, 259300)]
    assert words == [
        *("1 second", "43 seconds", "1 minute", "10 minutes"),
        *("2 hours and 30 minutes", "3 days"),
    ]
