"""Hands a run's jobs to its workers, one each at a time, and records how each job ended."""

import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from cas_core.errors import CasError
from cas_core.runs.executors import Worker, WorkerPool, sharers, threads_for
from cas_core.runs.forecast import Forecast
from cas_core.runs.plans import Report
from cas_core.runs.tasks import Job
from cas_core.settings.tasks import RunTask, Task, TaskResult
from cas_core.study.files import write_record
from cas_core.study.progress import RunFolder, TaskProgress
from cas_core.study.records import Failure
from cas_core.study.workspace import Workspace
from cas_core.workers import DEATHS, POLL_SECONDS, call


@dataclass(frozen=True)
class _Busy:
    worker: Worker
    job: Job
    future: Future[TaskResult]


class Dispatcher:
    def __init__(
        self, workspace: Workspace, run: RunFolder, forecast: Forecast, warn: Report
    ) -> None:
        self._workspace, self._run, self._forecast, self._warn = workspace, run, forecast, warn
        self._waiting: list[Job] = []
        self._busy: dict[str, _Busy] = {}
        self._last_prefix: dict[str, str] = {}
        self._deaths: Counter[str] = Counter()

    def work_off(
        self, jobs: Sequence[Job], worker_pool: WorkerPool, report: Report, stage: str = "Working"
    ) -> None:
        self._waiting = list(jobs)
        among = sharers(jobs, worker_pool.sharing)
        while self._waiting or self._busy:
            present = {worker.name: worker for worker in worker_pool.present()}
            for name, busy in list(self._busy.items()):
                if busy.future.done() or name not in present:
                    del self._busy[name]
                    self._collect(busy, worker_pool.attempts)
            for worker in present.values():
                if self._waiting and worker.name not in self._busy:
                    job = self._next_for(worker)
                    self._start(worker, job, among[job.name])
            report(stage if present else "Waiting for a worker")
            if self._busy:
                wait([busy.future for busy in self._busy.values()], POLL_SECONDS, FIRST_COMPLETED)
            elif self._waiting:
                time.sleep(POLL_SECONDS)

    def _next_for(self, worker: Worker) -> Job:
        """In the planner's order, which keeps models with one prefix together.

        Each fold of `convnet` waits for its own pretraining, so those go to a worker each.
        """
        if not self._waiting[0].record.spec.single_threaded:
            return self._waiting[0]
        last = self._last_prefix.get(worker.name)
        taken = {busy.job.prefix for busy in self._busy.values()}
        return min(self._waiting, key=lambda job: (job.prefix != last, job.prefix in taken))

    def _start(self, worker: Worker, job: Job, among: int) -> None:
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
            threads=threads_for(worker.machine, job.record.spec.single_threaded, among),
            spans=self._forecast.spans[job.id],
        )
        future = worker.executor.submit(call, RunTask(task))
        self._busy[worker.name] = _Busy(worker, job, future)

    def _collect(self, busy: _Busy, attempts: int) -> None:
        job = busy.job
        left = busy.future.cancel()  # only an unfinished one can be cancelled
        error = "It left the cluster." if left else busy.future.exception()
        if not (left or isinstance(error, DEATHS)):
            self._finish(busy, busy.future.result())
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

    def _finish(self, busy: _Busy, outcome: TaskResult) -> None:
        if self._run.is_cancelled() and outcome.failure:
            return
        if outcome.reach == "run":
            raise CasError(outcome.failure)
        self._record(busy.job, outcome)
        if outcome.reach == "prefix":
            for job in [job for job in self._waiting if job.prefix == busy.job.prefix]:
                self._waiting.remove(job)
                self._record(job, outcome)

    def _record(self, job: Job, outcome: TaskResult) -> None:
        if outcome.failure and job.follows:
            self._warn(f"The backbone's circuits of {job.id} are left out. {outcome.failure}")
        elif outcome.failure:
            # The log names this machine's paths, so it stays out of the study.
            folder = self._workspace.study(self._run.study).learner(job.id)
            write_record(folder.failure_path, Failure(message=outcome.failure))
        progress = TaskProgress(
            stage="Failed" if outcome.failure else "Done",
            share=1,
            failure=outcome.failure,
            log=outcome.log,
            seconds=outcome.seconds,
            history=self._run.progress(job.name).history,
        )
        write_record(self._run.progress_path(job.name), progress)
