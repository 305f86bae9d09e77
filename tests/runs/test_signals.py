"""Real processes, killed, interrupted and hung up on."""

import multiprocessing
import os
import random
import signal
import time
from contextlib import suppress

import pytest

from cas_core.api import open_study
from cas_core.study.progress import runs_of
from cas_core.study.workspace import Workspace
from cas_core.workers import WorkerProcess
from tests.support.forks import Forked
from tests.support.runs import eventually, results

pytestmark = pytest.mark.acceptance


@pytest.fixture(scope="module")
def reference(tiny_run, tmp_path_factory):
    """An undisturbed run's workspace, its number of renames, and the mean time between them."""
    workspace = Workspace(tmp_path_factory.mktemp("reference"))
    run = Forked(workspace, tiny_run)
    started = time.monotonic()
    assert run.wait() == 0, run.output
    return workspace, run.renames, (time.monotonic() - started) / run.renames


def scores(workspace):
    return open_study("s", workspace.path).ranking(k=2).to_json(double_precision=15)


def at_work(workspace):
    def training():
        runs = runs_of(workspace, "s")
        return any(task.stage == "Training" for run in runs for task in run.tasks.values())

    eventually(training, pause=0.005)


@pytest.mark.parametrize("seed", range(50))
def test_after_kill_9_the_same_command_gives_the_same_results(tiny_run, workspace, reference, seed):
    """In turn, all die with a file half made, all at some moment, or the run's process alone."""
    undisturbed, renames, gap = reference
    draw = random.Random(seed)
    # How often progress is written varies, so the very last renames may never come.
    point = draw.randrange(1, int(0.9 * renames))
    if seed % 3 == 0:
        run = Forked(workspace, tiny_run, fatal_rename=point)
    else:
        run = Forked(workspace, tiny_run)
        eventually(lambda: run.renames >= point or not run.is_running(), pause=0.001)
        time.sleep(draw.uniform(0, gap))
        with suppress(ProcessLookupError):
            (os.killpg if seed % 3 == 1 else os.kill)(run.pid, signal.SIGKILL)
    assert run.wait() == -signal.SIGKILL
    assert all(each.state != "running" for each in runs_of(workspace, "s"))
    print(f"Killed at {point} of {renames}:", *(r.record.stage for r in runs_of(workspace, "s")))

    again = Forked(workspace, tiny_run)
    assert again.wait() == 0, again.output
    assert results(workspace) == results(undisturbed)
    assert scores(workspace) == scores(undisturbed)
    assert not list(workspace.study("s").path.rglob("*.partial"))


def test_ctrl_c_stops_a_long_training_and_its_worker(tiny_run, workspace):
    run = Forked(workspace, tiny_run.replace(recipe=tiny_run.recipe | {"steps": 10**6}))
    at_work(workspace)
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait(seconds=30) == 130
    assert "Traceback" not in run.output
    assert runs_of(workspace, "s")[0].state == "cancelled"


def test_cancel_stops_a_run_of_another_process(tiny_run, workspace, cas):
    run = Forked(workspace, tiny_run.replace(recipe=tiny_run.recipe | {"steps": 10**6}))
    at_work(workspace)
    (listed,) = cas("runs", "--json").json
    assert listed["state"] == "running" and listed["share"] < 0.1
    assert cas("cancel", "s").status == 0
    assert run.wait(seconds=30) == 2
    assert "cancelled" in cas("runs", "s").out


def test_a_run_outlives_its_terminal_and_its_worker(tiny_run, workspace, reference):
    run = Forked(workspace, tiny_run)
    at_work(workspace)
    os.killpg(run.pid, signal.SIGHUP)
    (worker,) = run.workers()
    worker.kill()
    assert run.wait() == 0, run.output
    assert "goes on from where it was" in run.output
    assert results(workspace) == results(reference[0])


def test_ctrl_c_does_not_reach_a_worker_that_is_still_starting(capfd):
    before = set(multiprocessing.active_children())
    with WorkerProcess() as worker:
        future = worker.submit(os.getpid)
        (process,) = set(multiprocessing.active_children()) - before
        while process.is_alive() and not future.done():
            os.kill(process.pid, signal.SIGINT)
            time.sleep(0.02)
        assert future.result() == process.pid
    assert "Traceback" not in capfd.readouterr().err


def test_a_worker_that_dies_while_idle_is_replaced():
    with WorkerProcess() as worker:
        first = worker.submit(os.getpid).result()
        os.kill(first, signal.SIGKILL)
        eventually(lambda: not worker._pool.active)  # pebble has given up
        assert worker.submit(os.getpid).result() != first
