"""Takes checkpoints into a study. A worker reads them, since this process has no torch.

The study keeps the weights under a key of the file's content and of how it was read. Their header
holds a stamp of the files and flags, so that the same command starts no worker again.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from cas_core import workers
from cas_core.data.saved_models import neighbours_of, shards_of
from cas_core.errors import CasError
from cas_core.settings.added import CheckpointFacts, CheckpointOptions
from cas_core.settings.base import key_of
from cas_core.settings.tasks import KeepCheckpoint
from cas_core.study.files import DamagedFile, read_arrays, read_header, replacing
from cas_core.study.folders import StudyFolder
from cas_core.workers import DEATHS, call, result_of

Keep = Literal["keep_model", "keep_backbone"]

# Part of every stamp. Raise it when a reading gains facts, so that files are read anew.
_READING_VERSION = 2


# Reads one checkpoint, and returns the key of its weights and what is known of them.
Take = Callable[[Keep, Path, CheckpointOptions], tuple[str, CheckpointFacts]]


@contextmanager
def intake(study: StudyFolder, report: Callable[[str], None]) -> Iterator[Take]:
    """Give a function that reads checkpoints. The study gains them only if the block succeeds."""
    taken: dict[str, tuple[str, CheckpointFacts]] = {}
    read: dict[Path, Path] = {}  # where weights lie until their key is known, and from then on

    def take(function: Keep, path: Path, asked: CheckpointOptions) -> tuple[str, CheckpointFacts]:
        def tick() -> None:
            report(f"Reading checkpoints: {path.name}")

        tick()
        digest = "".join(map(_digest, shards_of(path)))
        beside = {name: _digest(file) for name, file in neighbours_of(path).items()}
        stamp = key_of(_READING_VERSION, function, digest, beside, asked)
        if known := taken.get(stamp) or _kept(study, stamp):
            return known
        partial = pending.enter_context(replacing(study.weights_path(stamp)))
        request = KeepCheckpoint(path, partial, asked, function == "keep_model", stamp)
        future = worker.submit(call, request)
        try:
            result_of(future, tick)
        except DEATHS as error:
            raise CasError(f"Reading {path} crashed, perhaps for want of memory.") from error
        except CasError as error:
            if not future.done():  # the run was cancelled
                raise
            raise CasError(f"{path}: {error}") from error
        found = CheckpointFacts(**read_header(partial))
        # The key is of the file, and of all in its reading that decides the kept tensors.
        reading = [found.backbone, found.build, found.averaged, found.threshold, asked.ignored]
        key = key_of(function, digest, found.image_size, *reading)
        taken[stamp], read[study.weights_path(stamp)] = (key, found), study.weights_path(key)
        return key, found

    with ExitStack() as pending, workers.run_worker() as worker:
        yield take
    for path, final in read.items():
        path.replace(final)


def _kept(study: StudyFolder, stamp: str) -> tuple[str, CheckpointFacts] | None:
    """Return the weights that the same reading of the same files gave before, if they are whole."""
    for path in study.weights_path(stamp).parent.glob("*.safetensors"):
        with suppress(DamagedFile):
            header = read_header(path) or {}
            is_final = path.stem != stamp  # until its key is known, a file goes by its stamp
            if is_final and header.get("stamp") == stamp and read_arrays(path):
                return path.stem, CheckpointFacts(**header)
    return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
