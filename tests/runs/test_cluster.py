"""A real scheduler and real workers, on loopback."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

from cas_core.errors import CasError
from cas_core.runs.runner import Runner, new_run
from cas_core.study.progress import runs_of
from tests.support.runs import PATIENCE, eventually, results

distributed = pytest.importorskip("distributed")

LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# Holds the first model that starts to measure, so that it can be killed in mid-task.
STALL = """
import os, sys, time
def stall(event, arguments):
    if event == "open" and "predictions-" in str(arguments[0]) and not os.path.exists({mark!r}):
        with open({mark!r}, "w") as mark:
            mark.write(str(os.getpid()))
        time.sleep(600)
sys.addaudithook(stall)
"""
BLIND = "import os, posix; os.access = lambda p, m: '.png' not in str(p) and posix.access(p, m)"


@contextmanager
def dask(*words, **environment):
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(torch.get_num_threads()))
    process = subprocess.Popen(
        [sys.executable, "-m", "dask", *map(str, words), *LOCAL],
        env=os.environ | threads | environment,
        stderr=subprocess.DEVNULL,
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    file = tmp_path_factory.mktemp("scheduler") / "scheduler.json"
    with dask("scheduler", "--port", 0, "--scheduler-file", file):
        eventually(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"]


@pytest.fixture
def worker(scheduler, tmp_path):
    def start(name, preload, *flags, **environment):
        (script := tmp_path / f"{name}.py").write_text(preload)
        return dask(
            *("worker", scheduler, "--name", name, "--no-nanny", "--memory-limit", 0),
            *("--local-directory", tmp_path / name, "--preload", script, *flags),
            **environment,
        )

    return start


def await_workers(scheduler, *names):
    with distributed.Client(scheduler, set_as_default=False) as client:

        def listed():
            return {w["name"] for w in client.scheduler_info(n_workers=-1)["workers"].values()}

        eventually(lambda: listed() == set(names), pause=0.2)


@pytest.mark.acceptance
def test_two_workers_give_a_local_runs_results_although_one_is_killed(
    scheduler, worker, tiny_run, workspace, undisturbed, tmp_path
):
    mark, gpu = tmp_path / "stalled", ("--resources", "GPU=1")
    stall = STALL.format(mark=str(mark))
    with worker("one", stall, *gpu) as one, worker("two", stall, *gpu) as two:
        await_workers(scheduler, "one", "two")
        folder = new_run(workspace, [tiny_run.replace(scheduler=scheduler)])
        with ThreadPoolExecutor(1) as other:
            ended = other.submit(Runner(workspace, folder).run)
            try:
                pid = eventually(lambda: ended.done() or (mark.exists() and mark.read_text()))
                assert not ended.done(), ended.result()
                {one.pid: one, two.pid: two}[int(pid)].kill()
                status = ended.result(PATIENCE)
            finally:
                folder.cancel()

    assert (status.state, status.failures, status.record.hardware[:3]) == ("done", {}, "2 ×")
    assert "died" in status.record.notes[-1]
    assert results(workspace) == results(undisturbed)
    assert not list(workspace.derived.folder.glob("shards/*"))
    assert list(tmp_path.glob("*/dask-scratch-space/cas/derived/shards/*.npy"))


@pytest.mark.acceptance
def test_unfit_workers_are_named_before_work_starts(
    scheduler, worker, tiny_run, workspace, tmp_path
):
    (old := tmp_path / "old-packages" / "cas_dashboard-0.0.1.dist-info").mkdir(parents=True)
    (old / "METADATA").write_text("Metadata-Version: 2.1\nName: cas-dashboard\nVersion: 0.0.1\n")
    with worker("old", "", PYTHONPATH=str(old.parent)), worker("blind", BLIND):
        await_workers(scheduler, "old", "blind")
        folder = new_run(workspace, [tiny_run.replace(scheduler=scheduler)])
        with pytest.raises(CasError, match="can do this run"):
            Runner(workspace, folder).run()
    blind, outdated = sorted(runs_of(workspace, "s")[0].record.notes[1:])  # after the data's
    assert "worker blind" in blind and "cannot read the data" in blind
    assert "worker old" in outdated and "cas-dashboard 0.0.1" in outdated
    assert workspace.study_names() == []


def test_all_of_seven_workers_are_listed_although_an_older_dask_tells_of_five(monkeypatch):
    from cas_core.runs.cluster import _ClusterWorkers

    local = {"processes": False, "dashboard_address": None, "host": "127.0.0.1", "protocol": "tcp"}
    with (
        distributed.LocalCluster(n_workers=7, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        five = client.scheduler_info(n_workers=5)
        monkeypatch.setattr(client, "scheduler_info", lambda **_: five)
        assert len(_ClusterWorkers(client, None, pytest.fail).listed()) == 7


def test_a_scheduler_that_does_not_answer_gets_one_line(give, tiny_run, monkeypatch):
    monkeypatch.setattr("cas_core.runs.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:  # bound, so that no other program has the port, but deaf
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert f"answers at {address}" in give(tiny_run.replace(scheduler=address)).mistake
