"""Room on the disk, and what to say when room or memory runs out."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import humanize

from cas_core.errors import CasError, is_out_of_memory


def free_bytes(path: Path) -> int:
    """On the disk that holds `path`, or would."""
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def bytes_in(folder: Path) -> int:
    return sum(status.st_size for _, status in files_in(folder))


def files_in(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Links are not followed, and files may come and go meanwhile."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            try:
                yield path, path.lstat()
            except FileNotFoundError:
                continue


def size_words(size: float) -> str:
    return humanize.naturalsize(size)


def is_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """A failed write names no file, and `explain` needs one to say which disk is full."""
    try:
        yield
    except OSError as error:
        if is_full(error) and error.filename is None:
            error.filename = str(path)
        raise


def explain(error: BaseException) -> str:
    """One line on why work stopped."""
    if is_full(error):
        file = getattr(error, "filename", None)
        disk = f"The disk that holds {Path(file).parent}" if isinstance(file, str) else "A disk"
        return f"{disk} is full. Finished work is kept: make room, and run the same command again."
    if isinstance(error, MemoryError) or is_out_of_memory(error):
        return "It ran out of memory. Use a smaller image size, batch size or backbone."
    words = str(error) if isinstance(error, CasError | OSError) else repr(error)
    return words.partition("\n")[0]
