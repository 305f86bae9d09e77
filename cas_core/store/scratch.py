"""Hidden folders beside the studies, where work that must appear or vanish whole takes place."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal, get_args

from filelock import FileLock

from cas_core.store.workspace import Workspace

Purpose = Literal["import", "deleted"]


@contextmanager
def scratch_folder(workspace: Workspace, purpose: Purpose) -> Iterator[Path]:
    sweep_scratch(workspace)
    workspace.studies_path.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(dir=workspace.studies_path, prefix=f".{purpose}-"))
    try:
        with _in_use(folder):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sweep_scratch(workspace: Workspace) -> None:
    """Remove the folders of processes that were killed."""
    for purpose in get_args(Purpose):
        for folder in workspace.studies_path.glob(f".{purpose}-*"):
            with suppress(OSError):  # a held lock's `Timeout` is one
                _in_use(folder).acquire(blocking=False).lock.release()
                shutil.rmtree(folder)


def remove_whole(workspace: Workspace, path: Path) -> None:
    """A folder is moved aside first, so that no reader sees half of it."""
    if path.is_dir() and not path.is_symlink():
        with scratch_folder(workspace, "deleted") as aside:
            shutil.move(path, aside)
    else:
        path.unlink(missing_ok=True)


def _in_use(folder: Path) -> FileLock:
    return FileLock(folder / ".in-use")
