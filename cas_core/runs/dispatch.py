"""Hands a run's jobs to its workers, one each at a time, and records how each job ended."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from cas_core.errors import CasError
from cas_core.runs.circuits import drawn_classes
from cas_core.runs.jobs import Job
from cas_core.runs.plans import Report
from cas_core.runs.worker_pools import Worker, WorkerPool
from cas_core.settings.tasks import RunTask, Task, TaskResult
from cas_core.study.files import write_record
from cas_core.study.progress import RunFolder, TaskProgress
from cas_core.study.reader import read_study
from cas_core.study.records import Failure
from cas_core.study.workspace import Workspace
from cas_core.workers import DEATHS, POLL_SECONDS, call


@dataclass(frozen=True)
class _Busy:
    worker: Worker
    job: Job
    future: Future[TaskResult]


class Dispatcher:
    """Works off some jobs. `work` holds the work of each one's stages, as `count_work` gives it."""

    def __init__(
        self,
        workspace: Workspace,
        run: RunFolder,
        pool: WorkerPool,
        jobs: Sequence[Job],
        work: Mapping[str, dict[str, float]],
        warn: Report,
    ) -> None:
        self._workspace, self._run, self._pool = workspace, run, pool
        self._jobs, self._work, self._warn = jobs, work, warn
        self._waiting = list(jobs)
        self._busy: dict[str, _Busy] = {}  # by the worker's name
        self._last_prefix: dict[str, str] = {}  # likewise
        self._deaths: Counter[str] = Counter()

    def work_off(self, report: Report, stage: str) -> None:
        """Return once every job has ended, well or not. Meanwhile `stage` is reported."""
        while self._waiting or self._busy:
            present = {worker.name: worker for worker in self._pool.present()}
            for name, busy in list(self._busy.items()):
                if busy.future.done() or name not in present:
                    del self._busy[name]
                    self._collect(busy)
            for worker in present.values():
                if self._waiting and worker.name not in self._busy and not self._is_taken_up():
                    self._start(worker, self._next_for(worker))
            report(stage if present else "Waiting for a worker")
            if self._busy:
                wait([busy.future for busy in self._busy.values()], POLL_SECONDS, FIRST_COMPLETED)
            elif self._waiting:
                time.sleep(POLL_SECONDS)

    def _is_taken_up(self) -> bool:
        """Return whether a job is at work that has the machine to itself."""
        return any(self._pool.goes_alone(self._jobs, busy.job) for busy in self._busy.values())

    def _next_for(self, worker: Worker) -> Job:
        """Return the next job in the plan's order, which keeps models with one prefix together.

        Each fold of `convnet` waits for its own pretraining, so those go to a worker each.
        """
        if not self._waiting[0].record.spec.single_threaded:
            return self._waiting[0]
        last = self._last_prefix.get(worker.name)
        taken = {busy.job.prefix for busy in self._busy.values()}
        return min(self._waiting, key=lambda job: (job.prefix != last, job.prefix in taken))

    def _start(self, worker: Worker, job: Job) -> None:
        self._waiting.remove(job)
        self._last_prefix[worker.name] = job.prefix
        task = Task(
            workspace=self._workspace.path,
            study=self._run.study,
            learner=job.id,
            measurements=job.wanted.measurements,
            run=self._run.path,
            name=job.name,
            device=worker.device,
            threads=self._pool.threads_for(worker.machine, self._jobs, job),
            work=self._work[job.name],
            drawn_classes=self._drawn_classes(job),
        )
        future = worker.executor.submit(call, RunTask(task))
        self._busy[worker.name] = _Busy(worker, job, future)

    def _drawn_classes(self, job: Job) -> dict[str, list[int]]:
        """Return the images' classes in each unlabelled domain whose circuits the job measures."""
        domains = {what.images.domain for what in job.missing if what.kind == "effects"}
        if job.untrained or domains <= set(job.record.fold.sources):
            return {}
        study = read_study(self._workspace, self._run.study)
        learner = study.learner(job.id)
        drawn = {x: drawn_classes(study, learner, x) for x in domains if learner.lacks_labels(x)}
        return {domain: classes for domain, classes in drawn.items() if classes}

    def _collect(self, busy: _Busy) -> None:
        """Take a job's result or, if its worker died or left, give it to another."""
        job, attempts = busy.job, self._pool.attempts
        has_left = busy.future.cancel()  # only an unfinished one can be cancelled
        error = "It left the cluster." if has_left else busy.future.exception()
        if not (has_left or isinstance(error, DEATHS)):
            self._finish(job, busy.future.result())
            return
        self._deaths[job.id] += 1
        if self._deaths[job.id] < attempts:
            self._warn(f"The worker {busy.worker.name} died. {job.id} goes on from where it was.")
            write_record(self._run.progress_path(job.name), TaskProgress())
            self._waiting.insert(0, job)
        else:
            message = (
                f"Its worker died {attempts} times, most likely for want of memory. "
                "Use a smaller image size, batch size or backbone."
            )
            self._record(job, TaskResult(failure=message, log=f"{busy.worker.name}: {error}"))

    def _finish(self, job: Job, result: TaskResult) -> None:
        """Record a result, also for the waiting jobs that would fail in the same way."""
        if self._run.is_cancelled() and result.failure:
            return
        if result.reach == "run":
            raise CasError(result.failure)
        self._record(job, result)
        if result.reach == "prefix":
            for other in [each for each in self._waiting if each.prefix == job.prefix]:
                self._waiting.remove(other)
                self._record(other, result)

    def _record(self, job: Job, result: TaskResult) -> None:
        if result.failure and job.optional:
            self._warn(f"Further measurements of {job.id} are left out. {result.failure}")
        elif result.failure:
            # The log names this machine's paths, so it stays out of the study.
            folder = self._workspace.study(self._run.study).learner(job.id)
            write_record(folder.failure_path, Failure(message=result.failure))
        progress = TaskProgress(
            stage="Failed" if result.failure else "Done",
            share=1,
            failure=result.failure,
            log=result.log,
            seconds=result.seconds,
            history=self._run.progress(job.name).history,
        )
        write_record(self._run.progress_path(job.name), progress)
