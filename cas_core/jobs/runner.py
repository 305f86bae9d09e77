"""Carries out a run: plans its orders, hands the tasks to workers, and records how it went."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import contextmanager
from typing import Any

from filelock import FileLock, Timeout

from cas_core.errors import CasError
from cas_core.jobs.demo import plan_demo
from cas_core.jobs.executors import call, local_executor
from cas_core.jobs.planning import Report, Wanted, plan_extension, plan_run
from cas_core.jobs.runs import RunStatus, runs_of, status_of
from cas_core.jobs.tasks import enrol
from cas_core.spec.orders import DemoOrder, ExtendOrder, Order, RunOrder
from cas_core.spec.task import Task
from cas_core.store.files import write_record
from cas_core.store.records import Failure, now
from cas_core.store.run_folder import Ordered, RunFolder, RunRecord, TaskProgress
from cas_core.store.workspace import Workspace

PLANNERS: dict[type[Order], Callable[[Workspace, Any, Report], list[Wanted]]] = {
    RunOrder: plan_run,
    ExtendOrder: plan_extension,
    DemoOrder: plan_demo,
}
_POLL_SECONDS = 0.25


def new_run(workspace: Workspace, orders: Sequence[Order]) -> RunFolder:
    """Record orders for one study, to be carried out together."""
    folder = RunFolder.new(workspace, orders[0].study)
    ordered = [
        Ordered(verb=order.verb, values=order.model_dump(mode="json", exclude_defaults=True))
        for order in orders
    ]
    write_record(folder.record_path, RunRecord(orders=ordered))
    return folder


def orders_of(record: RunRecord) -> list[Order]:
    kinds = {kind.verb: kind for kind in PLANNERS}
    return [kinds[order.verb].parse(**order.values) for order in record.orders]


class Runner:
    def __init__(
        self,
        workspace: Workspace,
        folder: RunFolder,
        watch: Callable[[RunStatus], None] = lambda status: None,
        warn: Report = lambda message: None,
    ) -> None:
        self._workspace, self._folder, self._watch, self._warn = workspace, folder, watch, warn
        self._record = folder.record()
        self._orders = orders_of(self._record)
        self._study = workspace.study(self._orders[0].study)

    def run(self) -> RunStatus:
        """A learner's failure is recorded and stops no other; a `CasError` means that none ran."""
        with self._folder.heartbeat():
            self._update(state="running", host=socket.gethostname(), pid=os.getpid())
            try:
                with self._holding_study():
                    self._carry_out()
            except KeyboardInterrupt:
                self._update(state="cancelled", ended=now())
                raise
            except Exception as error:
                self._update(state="failed", ended=now(), message=str(error))
                raise
            self._update(state="done", ended=now(), stage="Done")
        return status_of(self._folder)

    def _carry_out(self) -> None:
        wanted = [
            each
            for order in self._orders
            for each in PLANNERS[type(order)](self._workspace, order, self._report)
        ]
        unfinished = enrol(self._study, wanted, self._warn)
        self._update(learners=[each.id for each in unfinished], stage="Starting a worker")
        if unfinished:
            with local_executor() as executor:
                self._execute(executor, unfinished)
        failures = [task.failure for task in status_of(self._folder).tasks.values() if task.failure]
        if failures and len(failures) == len(wanted):
            raise CasError(failures[0])

    def _execute(self, executor: Executor, unfinished: list[Wanted]) -> None:
        pending: dict[Future[None], str] = {}
        for each in unfinished:
            task = Task(
                workspace=self._workspace.path,
                study=self._study.name,
                learner=each.id,
                measurements=each.measurements,
                progress=self._folder.progress_path(each.id),
                device=self._orders[0].device,
            )
            pending[executor.submit(call, "task:run_task", task)] = each.id
        while pending:
            for future in wait(pending, _POLL_SECONDS).done:
                learner = pending.pop(future)
                if error := future.exception():
                    self._lose(learner, error)
            self._watch(status_of(self._folder))

    def _lose(self, learner: str, error: BaseException) -> None:
        """A worker records its own failures, unless it dies."""
        failure = Failure(message=f"Its worker died, perhaps for want of memory ({error}).")
        write_record(self._study.learner(learner).failure_path, failure)
        progress = TaskProgress(stage="Failed", share=1, failure=failure.message)
        write_record(self._folder.progress_path(learner), progress)

    @contextmanager
    def _holding_study(self) -> Iterator[None]:
        try:
            lock = FileLock(self._folder.path.parent / "lock").acquire(blocking=False)
        except Timeout:
            runs = runs_of(self._workspace, self._study.name)
            others = [r.record for r in runs if r.state == "running" and r.folder != self._folder]
            holder = f"process {others[-1].pid} on {others[-1].host}" if others else "another run"
            raise CasError(
                f"The study {self._study.name!r} is held by {holder}. Wait for it, or cancel it."
            ) from None
        with lock:
            yield

    def _report(self, stage: str) -> None:
        self._update(stage=stage)
        self._watch(status_of(self._folder))

    def _update(self, **changes: Any) -> None:
        self._record = self._record.model_copy(update=changes)
        write_record(self._folder.record_path, self._record)
