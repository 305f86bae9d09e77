"""Carries out a run, either while its caller waits or in a process of its own.

1. Hold the study, and clear away what killed runs and damage left.
2. Plan the requests, and find what is missing. If nothing is, no worker starts.
3. Check the images, and start and check the workers.
4. Register the models, and dispatch their jobs.
5. Have the references judge a new domain.
6. Measure what only the model to take needs, now that it is known.

A run's record says how far it has come, so that any process can follow it (`study/progress.py`).
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from tqdm import tqdm

from cas_core.display.text import counted
from cas_core.errors import CasError
from cas_core.runs.adding import drop_study, plan_addition
from cas_core.runs.assessing import check_assessment, drop_superseded, plan_assessment, repair_jobs
from cas_core.runs.backbone_units import backbone_jobs
from cas_core.runs.circuits import Domains, circuits_request, plan_circuits
from cas_core.runs.dispatch import Dispatcher
from cas_core.runs.examples import plan_demo, plan_download, plan_example
from cas_core.runs.jobs import (
    Job,
    catalogs_for,
    check_images,
    count_work,
    merged,
    reads_images,
    register,
    runnable,
    unfinished,
)
from cas_core.runs.judging import Judging, needs_judging
from cas_core.runs.matching import StoredModels
from cas_core.runs.mending import plan_mending
from cas_core.runs.plans import Report, Wanted, plan_extension, plan_run
from cas_core.runs.worker_pools import WorkerPool, local_worker_pool
from cas_core.settings.config import anchored
from cas_core.settings.names import Units
from cas_core.settings.requests import (
    AddModelRequest,
    AssessRequest,
    CircuitsRequest,
    DemoRequest,
    DownloadPacsRequest,
    ExtendRequest,
    MendRequest,
    RebuildExampleRequest,
    Request,
    RunRequest,
)
from cas_core.settings.shipping import Shipment
from cas_core.settings.tasks import DescribeMachine
from cas_core.study.damage import drop_damaged, drop_damaged_backbones, mend_study
from cas_core.study.domains import named_domain
from cas_core.study.files import explain_error, is_full, write_bytes, write_record
from cas_core.study.learner import Learner
from cas_core.study.progress import (
    Requested,
    RunFolder,
    RunRecord,
    RunStatus,
    StudyHeld,
    duration_words,
    holding,
    make_way,
    progress_bar,
    runs_of,
    status_of,
)
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.records import now
from cas_core.study.workspace import Workspace, sweep_scratch
from cas_core.workers import POLL_SECONDS, call, run_worker

_RESERVE_BYTES = 2**16  # enough for a run's record
_starting = threading.Lock()

PLANNERS: dict[type[Request], Callable[[Workspace, Any, Report], list[Wanted]]] = {
    RunRequest: plan_run,
    AddModelRequest: plan_addition,
    ExtendRequest: plan_extension,
    AssessRequest: plan_assessment,
    CircuitsRequest: plan_circuits,
    DemoRequest: plan_demo,
    RebuildExampleRequest: plan_example,
    DownloadPacsRequest: plan_download,
    MendRequest: lambda workspace, request, report: plan_mending(workspace, request, report, _plan),
}


class Cancelled(CasError):
    """Someone asked the run to stop."""


def new_run(workspace: Workspace, requests: Sequence[Request], **fields: Any) -> RunFolder:
    """Record requests for one study, to be carried out together, now or from any other folder.

    `fields` are further ones of its `RunRecord`.
    """
    folder = RunFolder.new(workspace, workspace.spelled(requests[0].study))
    write_record(folder.record_path, RunRecord(requests=_recorded(requests), **fields))
    return folder


def _recorded(requests: Sequence[Request]) -> list[Requested]:
    flags = (request.model_dump(mode="json", exclude_defaults=True) for request in requests)
    return [
        Requested(verb=request.verb, values=anchored(values, Path.cwd()))
        for request, values in zip(requests, flags, strict=True)
    ]


def requests_of(record: RunRecord) -> list[Request]:
    """Return the requests that a run was given."""
    kinds = {kind.verb: kind for kind in PLANNERS}
    return [kinds[request.verb].recall(request.values) for request in record.requests]


def _plan(workspace: Workspace, record: RunRecord, report: Report) -> list[Wanted]:
    return _plan_requests(workspace, requests_of(record), report)


def _plan_requests(workspace: Workspace, requests: list[Request], report: Report) -> list[Wanted]:
    plans = (PLANNERS[type(each)](workspace, each, report) for each in requests)
    return merged(wanted for plan in plans for wanted in plan)


class Runner:
    """Carries out one recorded run. `watch` gets its status often, and `say` the lines to keep."""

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
        """Carry out the run, and return how it ended.

        A model's failure is recorded and stops no other, but a `CasError` ends the whole run. With
        `queue` it waits for a run that holds the study, and otherwise it raises `StudyHeld`.
        """
        with self._folder.heartbeat(), ExitStack() as held:
            try:
                self._update(state="running", host=socket.gethostname(), pid=os.getpid())
                write_bytes(self._folder.reserve_path, os.urandom(_RESERVE_BYTES))
                self._hold(held, queue)
                with run_worker() as worker:
                    if self._requests[0].scheduler is None and not self._study.exists():
                        # A new study has work, so torch is imported while its images are read.
                        worker.submit(call, DescribeMachine(self._requests[0].device))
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
            except StudyHeld:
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
        first, last = self._requests[0], self._requests[-1]
        if isinstance(first, AddModelRequest) and isinstance(last, AssessRequest):
            self._add_and_assess(first, last)
        else:
            self._fulfil(self._requests)

    def _add_and_assess(self, adding: AddModelRequest, assessing: AssessRequest) -> None:
        """An assessment is planned from a study's models, so the new one must be there first."""
        check_assessment(self._workspace, assessing)
        is_new = not self._study.exists()
        added = self._fulfil([adding])
        if len(added) == 1 and not assessing.learner:
            assessing = assessing.replace(learner=added[0].id)
            self._update(requests=_recorded([adding, assessing]))
        try:
            self._fulfil([assessing])
        except CasError as error:
            if is_new and not isinstance(error, Cancelled) and not self._read().assessed:
                drop_study(self._workspace, self._study.name)
            raise

    def _fulfil(self, requests: list[Request]) -> list[Wanted]:
        """Do what these requests want and the study lacks, and return what they want."""
        self._requests = requests
        wanted = self._wanted()
        optional = isinstance(requests[0], CircuitsRequest)
        jobs = [replace(job, optional=optional) for job in unfinished(self._study, wanted)]
        if not jobs:
            self._register(wanted)
            jobs = self._following_jobs(wanted)
        if jobs or self._unjudged():
            with self._worker_pool(jobs) as pool:
                if jobs:
                    self._work(pool, jobs, wanted)
                self._judge(pool)
                following = [
                    replace(job, follows=True, optional=True)
                    for job in self._following_jobs(wanted)
                ]
                self._dispatch(pool, following, "Measuring more of the model to take")
        for request in requests:
            if isinstance(request, AssessRequest):
                drop_superseded(self._read(), request.domain)
        failures = status_of(self._folder).failures
        if failures and sum(map(len, failures.values())) == len(wanted):
            raise CasError(next(iter(failures)))
        return wanted

    def _wanted(self) -> list[Wanted]:
        """Plan the requests, say what their user should know, and drop the damaged results."""
        started = now()
        wanted = _plan_requests(self._workspace, self._requests, self._report)
        for catalog in self._study.catalog_records():
            # An assessed domain's remarks come with its summary.
            if catalog.role == "data" and catalog.used >= started and catalog.remarks:
                self._warn("\n".join(catalog.remarks))
        self._announce_new_models(wanted)
        drop_damaged_backbones(self._study, (each.record for each in wanted), self._warn)
        for each in wanted:
            self._report("Checking the results so far")
            drop_damaged(self._study.learner(each.id), self._warn)
        return runnable(self._study, wanted, self._warn)

    def _announce_new_models(self, wanted: list[Wanted]) -> None:
        """Whoever only resumes a run has not asked for new models, and is given the choice."""
        new = StoredModels(self._study).new_beside_old({each.id: each.record for each in wanted})
        if new and self._record.resumes:
            self._update(needs_consent=True)
            raise CasError(
                f"The run cannot go on as it was. {new.changes} Undo that and resume, or train "
                f"{counted(new.models, 'new model')} beside the old."
            )
        if new:
            self._warn(new.notice)

    def _worker_pool(self, jobs: list[Job]) -> AbstractContextManager[WorkerPool]:
        """Check the images that the jobs read, and return the workers to start."""
        request = self._requests[0]
        images = tuple(
            check_images(self._workspace, self._study.name, catalog, self._report)
            for catalog in catalogs_for(self._study, jobs)
            if any(reads_images(job, catalog) for job in jobs)
        )
        if request.scheduler is None:
            self._report("Starting workers")
            return local_worker_pool(request.device, self._tick, jobs)
        if find_spec("distributed") is None:
            raise CasError("--scheduler needs Dask: pip install 'dask[distributed]'.")
        from cas_core.runs.cluster import Needs, cluster_worker_pool

        self._report("Waiting for the cluster's workers")
        needs = Needs(self._folder, images, request.device)
        return cluster_worker_pool(request.scheduler, needs, self._tick, self._warn)

    def _work(self, pool: WorkerPool, jobs: list[Job], wanted: list[Wanted]) -> None:
        hardware = pool.describe()
        self._tell(f"{counted(len(jobs), 'model')} to do, on {hardware}.")
        self._register(wanted)
        self._update(
            learners=[job.id for job in jobs],
            targets={job.id: job.record.target for job in jobs},
            hardware=hardware,
            working_since=now(),
        )
        self._dispatch(pool, jobs, "Working")

    def _new_domains(self) -> Iterator[tuple[str, Sequence[str], Sequence[str]]]:
        """Yield each domain to judge, with the references and the models that were named."""
        for request in self._requests:
            if isinstance(request, AssessRequest):
                yield (
                    request.domain,
                    request.reference,
                    [request.learner] if request.learner else [],
                )
            elif isinstance(request, ExtendRequest) and request.judge:
                domain = named_domain(self._read(), request.judge)
                yield str(domain), request.reference, request.learner

    def _unjudged(self) -> list[tuple[str, Sequence[str], Sequence[str]]]:
        return [each for each in self._new_domains() if needs_judging(self._read(), *each[:2])]

    def _judge(self, pool: WorkerPool) -> None:
        """Without references there is no estimate, but the rest of the results stand."""
        for domain, references, named in self._unjudged():
            self._update(working_since=self._record.working_since or now())
            judging = Judging(
                self._read(),
                pool.present()[0],
                self._tick,
                self._report,
                self._tell,
                foretell=lambda answer: self._update(provisional=answer),
            )
            try:
                judging.judge(domain, references, named)
            except Cancelled:
                raise
            except CasError as error:
                if references:
                    raise
                self._warn(
                    f"The references could not judge {domain!r}. {error} Run this again later, "
                    "name a copy with --reference, or measure with `cas label`."
                )
            self._update(provisional="")

    def _dispatch(self, pool: WorkerPool, jobs: list[Job], stage: str) -> None:
        work = count_work(self._study, jobs)
        totals = {name: sum(stages.values()) for name, stages in work.items()}
        self._update(work=self._record.work | totals)
        dispatcher = Dispatcher(self._workspace, self._folder, pool, jobs, work, self._warn)
        dispatcher.work_off(self._report, stage)

    def _following_jobs(self, wanted: list[Wanted]) -> list[Job]:
        """Return the jobs for a repair's features, and for the backbone's circuits."""
        study = self._read()
        jobs = backbone_jobs(study, wanted, self._requests, self._report)
        for domain, _, named in self._new_domains():
            if study.references:
                jobs = repair_jobs(study, domain, named) + jobs
        return unfinished(self._study, merged(job.wanted for job in jobs))

    def _read(self) -> StudyReader:
        return read_study(self._workspace, self._study.name)

    def _register(self, wanted: list[Wanted]) -> None:
        for each in wanted:
            register(self._study.learner(each.id), each.record, self._warn)

    def _drop_empty_study(self) -> None:
        """A first run that never got to work leaves no study behind."""
        if not (self._study.path / "learners").exists():
            drop_study(self._workspace, self._study.name)

    def _report(self, stage: str, share: float | None = None) -> None:
        """Record the stage. A count within one, after its colon, is written only now and then."""
        if stage.partition(":")[0] != self._record.stage.partition(":")[0]:
            self._update(stage=stage, stage_share=share, stage_since=now())
        elif stage != self._record.stage and self._is_due():
            self._update(stage=stage, stage_share=share)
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


def run_to_end(
    workspace: Workspace,
    requests: Sequence[Request],
    show: Callable[[str, float], None],
    say: Report,
) -> RunStatus:
    """Carry out requests in this process, and return how it ended.

    `show` gets what is happening and the share that is done, and `say` the lines to keep.
    """

    def watch(run: RunStatus) -> None:
        left = run.seconds_left
        show(run.stage if left is None else f"{duration_words(left)} left. {run.stage}", run.share)

    folder = new_run(workspace, requests)
    try:
        return Runner(workspace, folder, watch, say).run()
    finally:
        if not folder.record().learners:  # a mistake, or nothing to do
            folder.discard()


def run_with_bar(workspace: Workspace, *requests: Request) -> RunStatus:
    """Carry out requests as `run_to_end` does, with a progress bar on standard error."""
    with progress_bar() as show:
        return run_to_end(workspace, requests, show, partial(tqdm.write, file=sys.stderr))


def with_circuits(
    study: StudyReader, learners: Iterable[Learner], domains: Domains, units: Units = "adapter"
) -> StudyReader:
    """Measure these models' put-off circuits, with a progress bar, and return the study anew.

    If that fails, as while another run holds the study, it says why, and what is stored stands.
    """
    request = circuits_request(study, learners, domains, units)
    if request is None:
        return study
    try:
        run_with_bar(study.workspace, request)
    except Cancelled:
        raise
    except (CasError, OSError) as error:
        print(f"Some circuits could not be measured. {explain_error(error)}", file=sys.stderr)
    return read_study(study.workspace, study.name)


def failure_lines(status: RunStatus) -> list[str]:
    """Return a line for each cause that stopped some of a run's models."""
    lines = []
    for cause, (first, *others) in status.failures.items():
        models = f"{first} and {len(others)} more" if others else first
        lines.append(f"{models} failed: {cause}")
    return lines


def start_run(workspace: Workspace, *requests: Request) -> RunFolder:
    """Start a run that outlives this process, and return at once. It waits its turn."""
    return _start(workspace, requests, resumes=False)


def start_in_background(workspace: Workspace, request: CircuitsRequest) -> RunFolder:
    """Start a run that gives way to all other work on its study, in place of any earlier one."""
    with _starting:
        make_way(workspace, request.study)
        return _launch(workspace, new_run(workspace, [request], background=True))


def resume(workspace: Workspace, run: RunStatus) -> RunFolder:
    """Start a run's requests again: what it finished is skipped, and what failed is tried again.

    If the images or presets have changed, it trains nothing, and fails with `needs_consent`.
    """
    return _start(workspace, requests_of(run.record), resumes=True)


def _start(workspace: Workspace, requests: Sequence[Request], resumes: bool) -> RunFolder:
    """If the same requests are under way, as after a double click, that run is returned."""
    study = workspace.spelled(requests[0].study)
    asked = _recorded(requests)
    for each in asked:
        each.values["study"] = study  # as a record has it, even where it is the default
    with _starting:
        for run in runs_of(workspace, study):
            if run.active and run.record.requests == asked and not run.folder.is_cancelled():
                return run.folder
        return _launch(workspace, new_run(workspace, requests, resumes=resumes))


def _launch(workspace: Workspace, folder: RunFolder) -> RunFolder:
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


def _run_as_launched(workspace: Workspace, folder: RunFolder) -> None:
    pickle.load(sys.stdin.buffer).unpack()
    record = folder.record()
    if hasattr(os, "nice") and (record.background or record.requests[0].verb == DemoRequest.verb):
        os.nice(10)  # it works while its user looks at something else
    try:
        Runner(workspace, folder, say=partial(print, flush=True)).run(queue=True)
    except CasError as error:
        sys.exit(str(error))
    finally:
        if folder.has_given_way():
            folder.discard()


if __name__ == "__main__":
    _run_as_launched(Workspace(Path(sys.argv[1])), RunFolder(Path(sys.argv[2])))
