"""A task's progress, written now and then, and the time that each of its stages takes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from cas_core.errors import CasError
from cas_core.spec.task import Span, Task
from cas_core.store.files import write_record
from cas_core.store.records import now
from cas_core.store.run_folder import RunFolder, TaskProgress
from cas_core.training.run import History

_SECONDS_BETWEEN_REPORTS = 0.5
# A share of 0 means waiting, and one of 1 means ended.
_LEAST, _MOST = 0.001, 0.999


class Reporter:
    """Shares count the seconds that the task's stages were estimated to take."""

    def __init__(self, task: Task) -> None:
        self._run, self._spans = RunFolder(task.run), task.spans
        self._name = task.name or task.learner
        self._total = sum(map(sum, task.spans.values()))
        self._before, self._span, self._reached = 0.0, Span(), 0.0
        self._progress, self._written_at = TaskProgress(), 0.0
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, kind: str, words: str, key: str | None = None) -> Iterator[None]:
        self._span, self._reached = self._spans.get(key or kind, Span(0)), 0
        self._progress.stage = words
        self._write(0, sum(self._span))
        started = time.monotonic()
        yield
        self.seconds[kind] += time.monotonic() - started
        self._before += sum(self._span)

    def advance(self, done: int, total: int, history: History | None = None) -> None:
        self._progress.history = history or self._progress.history
        reached = self._span.reported * done / total
        stride = min(reached - self._reached, self._span.reported - reached)  # as the last one
        self._reached = reached
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_REPORTS:
            self._write(self._span.silent + reached, stride)

    def _write(self, into_stage: float, until_next: float) -> None:
        # A run cannot kill a worker on another machine, so the task ends itself.
        if self._run.is_cancelled() or not self._run.is_alive():
            raise CasError("Its run has ended.")
        share = min(max((self._before + into_stage) / self._total, _LEAST), _MOST)
        self._progress.share = share
        self._progress.ahead = min(until_next / self._total, _MOST - share)
        self._progress.written, self._written_at = now(), time.monotonic()
        write_record(self._run.progress_path(self._name), self._progress)
