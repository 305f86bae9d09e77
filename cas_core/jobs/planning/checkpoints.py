"""Takes checkpoints into a study. A worker reads them, since this process has no torch."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from cas_core.errors import CasError
from cas_core.jobs.execution import executors
from cas_core.spec.added import Found
from cas_core.spec.base import key_of
from cas_core.store.files import DamagedFile, read_arrays, read_header, replacing
from cas_core.store.study_folder import StudyFolder


class Take(Protocol):
    def __call__(self, function: str, path: Path, *arguments: Any) -> tuple[str, Found]:
        """The key of the weights that a function of `worker.checkpoints` finds in a file."""


@contextmanager
def intake(study: StudyFolder, report: Callable[[str], None]) -> Iterator[Take]:
    """The study gains the weights only if the block succeeds. Those that it has start no worker."""
    taken: dict[str, Found] = {}

    def take(function: str, path: Path, *arguments: Any) -> tuple[str, Found]:
        def tick() -> None:
            report(f"Reading checkpoints: {path.name}")

        tick()
        key = key_of(function, _digest(path), arguments)
        kept = study.weights_path(key)
        if key not in taken and not _is_whole(kept):
            kept = pending.enter_context(replacing(kept))
            future = worker.submit(
                executors.call, f"checkpoints:{function}", path, kept, *arguments
            )
            try:
                executors.result_of(future, tick)
            except executors.DEATHS as error:
                raise CasError(f"Reading {path} crashed, perhaps for want of memory.") from error
            except CasError as error:
                if not future.done():  # the run was cancelled
                    raise
                raise CasError(f"{path}: {error}") from error
        if key not in taken:
            taken[key] = Found(**read_header(kept))
        return key, taken[key]

    with ExitStack() as pending, executors.WorkerProcess() as worker:
        yield take


def _digest(path: Path) -> str:
    if not path.is_file():
        raise CasError(f"There is no checkpoint file {str(path)!r}.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_whole(path: Path) -> bool:
    with suppress(FileNotFoundError, DamagedFile):
        return bool(read_arrays(path))
    return False
