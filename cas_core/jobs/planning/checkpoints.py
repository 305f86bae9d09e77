"""Takes checkpoints into a study. A worker reads them, since this process has no torch."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, Protocol

from cas_core.errors import CasError
from cas_core.jobs.execution import executors
from cas_core.spec.added import Asked, Found
from cas_core.spec.base import key_of
from cas_core.spec.learner import Build
from cas_core.store.files import DamagedFile, read_arrays, read_header, replacing
from cas_core.store.saved_models import neighbours_of, shards_of
from cas_core.store.study_folder import StudyFolder

Keep = Literal["keep_model", "keep_backbone"]


class Take(Protocol):
    def __call__(self, function: Keep, path: Path, asked: Asked) -> tuple[str, Found]:
        """The key of the weights that a function of `worker.checkpoints` finds in a file."""


@contextmanager
def intake(study: StudyFolder, report: Callable[[str], None]) -> Iterator[Take]:
    """The study gains the weights only if the block succeeds. Those that it has start no worker."""
    taken: dict[str, tuple[str, Found]] = {}
    read: dict[Path, Path] = {}  # where weights lie until their key is known, and from then on

    def take(function: Keep, path: Path, asked: Asked) -> tuple[str, Found]:
        def tick() -> None:
            report(f"Reading checkpoints: {path.name}")

        tick()
        digest = "".join(map(_digest, shards_of(path)))
        beside = {name: _digest(file) for name, file in neighbours_of(path).items()}
        stamp = key_of(function, digest, beside, asked)
        if known := taken.get(stamp) or _kept(study, stamp):
            return known
        partial = pending.enter_context(replacing(study.weights_path(stamp)))
        work = f"checkpoints:{function}", path, partial, asked, stamp
        future = worker.submit(executors.call, *work)
        try:
            executors.result_of(future, tick)
        except executors.DEATHS as error:
            raise CasError(f"Reading {path} crashed, perhaps for want of memory.") from error
        except CasError as error:
            if not future.done():  # the run was cancelled
                raise
            raise CasError(f"{path}: {error}") from error
        found = Found(**read_header(partial))
        key = _weights_key(function, digest, asked, found)
        taken[stamp], read[study.weights_path(stamp)] = (key, found), study.weights_path(key)
        return key, found

    with ExitStack() as pending, executors.WorkerProcess() as worker:
        yield take
    for path, final in read.items():
        path.replace(final)


def _weights_key(function: Keep, digest: str, asked: Asked, found: Found) -> str:
    """A plain reading adds nothing to it, so that stored models keep their ids."""
    fitting = [asked.backbone or found.backbone, found.image_size]
    ignored = [asked.ignored] if function == "keep_model" else []
    plain = found.build == Build() and not found.averaged
    reading = [] if plain else [found.build, found.averaged]
    return key_of(function, digest, [*fitting, *ignored, *reading])


def _kept(study: StudyFolder, stamp: str) -> tuple[str, Found] | None:
    """The weights that the same reading of the same files gave before, if they are whole."""
    for path in study.weights_path(stamp).parent.glob("*.safetensors"):
        with suppress(DamagedFile):
            header = read_header(path) or {}
            if header.get("stamp") == stamp != path.stem and read_arrays(path):
                return path.stem, Found(**header)
    return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
