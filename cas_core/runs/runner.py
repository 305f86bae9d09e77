"""Carries out a run.

1. Hold the study, and mend what killed runs and damage left.
2. Plan the requests, and find what is missing. If nothing is, no worker starts.
3. Check the images, start and check the workers, give the estimate, and refuse what cannot fit.
4. Register the models, and dispatch their jobs.
5. Measure the backbone's own circuits, now that the model to take is known.

Starts a run in a process of its own, which outlives the dashboard and the terminal.

Carries out a request while its caller, a command or a notebook, waits and watches.
"""

import os
import pickle
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from cas_core.errors import CasError
from cas_core.runs.adding import plan_addition
from cas_core.runs.assessing import plan_assessment
from cas_core.runs.backbone_units import backbone_jobs, foreseen
from cas_core.runs.dispatch import Dispatcher
from cas_core.runs.examples import plan_demo, plan_download, plan_example
from cas_core.runs.executors import Worker, WorkerPool, local_worker_pool
from cas_core.runs.forecast import Forecast, duration_words, estimate_words
from cas_core.runs.mending import plan_mending
from cas_core.runs.plans import Report, Wanted, plan_extension, plan_run
from cas_core.runs.tasks import (
    Job,
    catalogs_for,
    check_images,
    merged,
    reads_images,
    register,
    runnable,
    unfinished,
)
from cas_core.settings.requests import (
    AddModelRequest,
    AssessRequest,
    DemoRequest,
    DownloadPacsRequest,
    ExtendRequest,
    MendRequest,
    RebuildExampleRequest,
    Request,
    RunRequest,
    anchored,
)
from cas_core.settings.shipping import Shipment
from cas_core.settings.tasks import Pace, Rehearsal, Rehearse
from cas_core.study.damage import drop_damaged, drop_damaged_backbones, mend_study
from cas_core.study.files import explain_error, is_full, write_bytes, write_record
from cas_core.study.progress import (
    Held,
    Requested,
    RunFolder,
    RunRecord,
    RunStatus,
    holding,
    status_of,
)
from cas_core.study.reader import read_study
from cas_core.study.records import now
from cas_core.study.workspace import Workspace, sweep_scratch
from cas_core.workers import POLL_SECONDS, call

_RESERVE_BYTES = 2**16
_BACKBONE_STAGE = "Measuring the backbone's own circuits"


PLANNERS: dict[type[Request], Callable[[Workspace, Any, Report], list[Wanted]]] = {
    RunRequest: plan_run,
    AddModelRequest: plan_addition,
    ExtendRequest: plan_extension,
    AssessRequest: plan_assessment,
    DemoRequest: plan_demo,
    RebuildExampleRequest: plan_example,
    DownloadPacsRequest: plan_download,
    MendRequest: lambda workspace, request, report: plan_mending(workspace, request, report, _plan),
}


class Cancelled(CasError):
    """Someone asked the run to stop."""


def new_run(workspace: Workspace, requests: Sequence[Request]) -> RunFolder:
    """Record requests for one study, to be carried out together, now or from any other folder."""
    folder = RunFolder.new(workspace, workspace.spelled(requests[0].study))
    requested = []
    for request in requests:
        values = request.model_dump(mode="json", exclude_defaults=True)
        requested.append(Requested(verb=request.verb, values=anchored(values, Path.cwd())))
    write_record(folder.record_path, RunRecord(requests=requested))
    return folder


def requests_of(record: RunRecord) -> list[Request]:
    kinds = {kind.verb: kind for kind in PLANNERS}
    return [kinds[request.verb].recall(request.values) for request in record.requests]


def _plan(workspace: Workspace, record: RunRecord, report: Report) -> list[Wanted]:
    plans = (PLANNERS[type(each)](workspace, each, report) for each in requests_of(record))
    return merged(wanted for plan in plans for wanted in plan)


class Runner:
    def __init__(
        self,
        workspace: Workspace,
        folder: RunFolder,
        watch: Callable[[RunStatus], None] = lambda status: None,
        say: Report = lambda message: None,
    ) -> None:
        self._workspace, self._folder, self._watch, self._say = workspace, folder, watch, say
        self._record = folder.record()
        self._requests = requests_of(self._record)
        self._study = workspace.study(folder.study)
        self._watched_at = 0.0

    def run(self, queue: bool = False) -> RunStatus:
        """A model's failure is recorded and stops no other; a `CasError` ends the whole run.

        With `queue` it waits for a run that holds the study, and otherwise it raises `Held`.
        """
        with self._folder.heartbeat(), ExitStack() as held:
            try:
                self._update(state="running", host=socket.gethostname(), pid=os.getpid())
                write_bytes(self._folder.reserve_path, os.urandom(_RESERVE_BYTES))
                self._hold(held, queue)
                self._carry_out()
            except (KeyboardInterrupt, Cancelled):
                self._end(state="cancelled", stage="Cancelled")
                raise
            except Exception as error:
                message = explain_error(error)
                self._end(state="failed", stage="Failed", message=message)
                if is_full(error):
                    raise CasError(message) from error
                raise
            self._end(state="done", stage="Done")
        return status_of(self._folder)

    def _hold(self, held: ExitStack, queue: bool) -> None:
        while True:
            try:
                held.enter_context(holding(self._workspace, self._study.name, self._folder))
                break
            except Held:
                if not queue:
                    raise
            self._report("Waiting for the study's earlier run")
            time.sleep(POLL_SECONDS)
        if not self._study.path.exists():
            held.callback(self._drop_empty_study)

    def _carry_out(self) -> None:
        self._report("Planning")
        mend_study(self._study, self._warn)
        self._workspace.derived.sweep()
        sweep_scratch(self._workspace)
        planning = now()
        wanted = _plan(self._workspace, self._record, self._report)
        for read in self._study.catalog_records():
            # An assessed domain's remarks come with its summary.
            if read.role == "data" and read.used >= planning and read.remarks:
                self._warn("\n".join(read.remarks))
        drop_damaged_backbones(self._study, (each.record for each in wanted), self._warn)
        for each in wanted:
            self._report("Checking the results so far")
            drop_damaged(self._study.learner(each.id), self._warn)
        wanted = runnable(self._study, wanted, self._warn)
        if not (jobs := unfinished(self._study, wanted)):
            self._register(wanted)
            jobs = self._backbone_jobs(wanted)
        if jobs:
            self._work(jobs, wanted)
        failures = status_of(self._folder).failures
        if failures and sum(map(len, failures.values())) == len(wanted):
            raise CasError(next(iter(failures)))

    def _work(self, jobs: list[Job], wanted: list[Wanted]) -> None:
        workspace, study, request = self._workspace, self._study, self._requests[0]
        catalogs = catalogs_for(study, jobs)
        read = [c for c in catalogs if any(reads_images(job, c) for job in jobs)]
        images = tuple(check_images(workspace, study.name, c, self._report) for c in read)
        self._report(
            "Waiting for the cluster's workers" if request.scheduler else "Starting workers"
        )
        with self._worker_pool(request, images, jobs) as worker_pool:
            workers = worker_pool.present()
            self._report("Timing a few steps")
            first = workers[0]
            rehearse = partial(self._rehearse, worker_pool, first)
            forecast_of = partial(
                Forecast,
                workspace,
                study,
                machine=first.machine,
                rehearse=rehearse,
                sharing=worker_pool.sharing,
            )
            forecast = forecast_of(jobs, catalogs, later=foreseen(jobs, self._requests))
            forecast.refuse_what_cannot_fit()
            estimate = forecast.estimate(len(workers))
            self._tell(estimate_words(estimate))
            self._register(wanted)
            targets = {job.id: job.record.target for job in jobs}
            self._update(
                learners=list(targets), targets=targets, estimate=estimate, working_since=now()
            )
            dispatcher = Dispatcher(workspace, self._folder, forecast, self._warn)
            dispatcher.work_off(jobs, worker_pool, self._report)
            if jobs := [replace(job, follows=True) for job in self._backbone_jobs(wanted)]:
                forecast = forecast_of(jobs, catalogs_for(study, jobs))
                self._update(following=[job.name for job in jobs])
                dispatcher = Dispatcher(workspace, self._folder, forecast, self._warn)
                dispatcher.work_off(jobs, worker_pool, self._report, _BACKBONE_STAGE)

    def _backbone_jobs(self, wanted: list[Wanted]) -> list[Job]:
        study = read_study(self._workspace, self._study.name)
        return backbone_jobs(study, wanted, self._requests, self._report)

    def _rehearse(self, pool: WorkerPool, worker: Worker, rehearsal: Rehearsal) -> Pace:
        """A model that cannot be timed stops no other: its own task will name the cause."""
        future = worker.executor.submit(call, Rehearse(rehearsal, worker.device))
        while not wait([future], POLL_SECONDS).done and worker in pool.present():
            self._tick()
        return Pace() if future.cancel() or future.exception() else future.result()

    def _worker_pool(
        self, request: Request, images: tuple[Path, ...], jobs: list[Job]
    ) -> AbstractContextManager[WorkerPool]:
        if request.scheduler is None:
            return local_worker_pool(request.device, self._tick, jobs)
        if find_spec("distributed") is None:
            raise CasError("--scheduler needs Dask: pip install 'cas-dashboard[dask]'.")
        from cas_core.runs.cluster import Needs, cluster_worker_pool

        needs = Needs(self._folder, images, request.device)
        return cluster_worker_pool(request.scheduler, needs, self._tick, self._warn)

    def _register(self, wanted: list[Wanted]) -> None:
        for each in wanted:
            register(self._study.learner(each.id), each.record, self._warn)

    def _drop_empty_study(self) -> None:
        """A first run that never got to work leaves no study behind."""
        if not (self._study.path / "learners").exists():
            shutil.rmtree(self._study.path, ignore_errors=True)
            self._workspace.locations_path(self._study.name).unlink(missing_ok=True)

    def _report(self, stage: str) -> None:
        """A count within one stage changes too often to write each time."""
        same = stage.partition(":")[0] == self._record.stage.partition(":")[0]
        if stage != self._record.stage and (self._is_due() or not same):
            self._update(stage=stage)
        self._tick()

    def _tick(self) -> None:
        if self._folder.is_cancelled():
            raise Cancelled("The run was cancelled. The same command resumes it.")
        if self._is_due():
            self._watched_at = time.monotonic()
            with suppress(OSError):  # the terminal may be gone
                self._watch(RunStatus(self._folder, self._record, "running"))

    def _is_due(self) -> bool:
        return time.monotonic() - self._watched_at >= POLL_SECONDS

    def _warn(self, message: str) -> None:
        self._tell(message)
        self._update(notes=[*self._record.notes, message])

    def _tell(self, message: str) -> None:
        with suppress(OSError):
            self._say(message)

    def _end(self, **changes: Any) -> None:
        with suppress(OSError):  # it is then shown as dead, and the first cause is still raised
            self._folder.reserve_path.unlink(missing_ok=True)
            self._update(ended=now(), **changes)

    def _update(self, **changes: Any) -> None:
        self._record = self._record.model_copy(update=changes)
        write_record(self._folder.record_path, self._record)


def start_run(workspace: Workspace, *requests: Request) -> RunFolder:
    """Returns at once; `runs_of` tells how the run is doing. It waits its turn at the study."""
    folder = new_run(workspace, requests)
    with folder.log_path.open("wb") as log, TemporaryFile() as plugins:
        # They go by standard input, and not by the run's record, which must never load code.
        pickle.dump(Shipment.packed(), plugins)
        plugins.seek(0)
        process = subprocess.Popen(
            # -P keeps the working directory, which may hold a stranger's files, out of imports.
            [sys.executable, "-P", "-m", __name__, workspace.path, folder.path],
            stdin=plugins,
            stdout=log,
            stderr=log,
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            start_new_session=True,
            # Windows has no sessions. There, a hidden console of its own sets the process free.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
    return folder


def resume(workspace: Workspace, run: RunStatus) -> RunFolder:
    """Give a run's requests again. What it finished is skipped, and what failed is tried again."""
    return start_run(workspace, *requests_of(run.record))


if __name__ == "__main__":
    pickle.load(sys.stdin.buffer).unpack()
    workspace, folder = Workspace(Path(sys.argv[1])), RunFolder(Path(sys.argv[2]))
    if isinstance(requests_of(folder.record())[0], DemoRequest) and hasattr(os, "nice"):
        os.nice(10)  # it builds while its user looks at something else
    try:
        Runner(workspace, folder, say=partial(print, flush=True)).run(queue=True)
    except CasError as error:
        sys.exit(str(error))


def run_to_end(
    workspace: Workspace, request: Request, show: Callable[[str, float], None], say: Report
) -> RunStatus:
    """`show` gets what is happening and the share that is done; `say` the lines to keep."""
    folder = new_run(workspace, [request])
    try:
        return Runner(workspace, folder, lambda run: show(_line(run), run.share), say).run()
    finally:
        if not folder.record().learners:  # a mistake, or nothing to do
            folder.discard()


def failure_lines(status: RunStatus) -> list[str]:
    return [
        f"{first}{f' and {len(others)} more' if others else ''} failed: {cause}"
        for cause, (first, *others) in status.failures.items()
    ]


def _line(run: RunStatus) -> str:
    left = run.seconds_left
    return run.stage if left is None else f"{duration_words(left)} left. {run.stage}"
