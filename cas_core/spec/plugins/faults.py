"""A plug-in that raises is named in one line, and stops nothing else."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from cas_core.errors import CasError, Undefined

# What failed to load in this process, by its file or entry point.
UNLOADED: dict[str, str] = {}


class PluginFault(Undefined):
    """Users' code raised, or gave something of the wrong kind."""


@contextmanager
def blamed_on(culprit: str, file: str | None = None) -> Iterator[None]:
    """Runs users' code. What it prints goes to standard error, so that `--json` stays JSON."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Undefined:
        raise
    except (Exception, SystemExit) as error:
        cause = str(error).partition("\n")[0]
        if not isinstance(error, CasError):
            cause = f"{type(error).__name__}: {cause}" if cause else type(error).__name__
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        place = f" at line {lines[-1]} of {Path(str(file)).name}" if lines else ""
        raise PluginFault(f"{culprit} failed{place}: {cause.rstrip('.')}.") from error


def warn_unloaded(origin: str, fault: PluginFault) -> None:
    UNLOADED[origin] = str(fault)
    print(f"Warning: {fault}", file=sys.stderr)
