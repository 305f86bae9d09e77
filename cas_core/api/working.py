"""Carries out a request from Python, with a progress bar."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python
from tqdm import tqdm

from cas_core.spec.requests.base import Request
from cas_core.store.workspace import Workspace

_BAR = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"


def as_flags(keywords: dict[str, Any]) -> dict[str, Any]:
    """None is a flag left out. Paths become text, and ranges and arrays lists."""
    given = {name: value for name, value in keywords.items() if value is not None}
    return to_jsonable_python(given, fallback=lambda value: np.asarray(value).tolist())


def work(workspace: Workspace, request: Request) -> None:
    from cas_core.jobs.execution.foreground import failure_lines, run_to_end

    with _script_hidden_from_workers(), tqdm(total=1, bar_format=_BAR) as bar:

        def show(stage: str, share: float) -> None:
            bar.n = share
            bar.set_description_str(stage)

        status = run_to_end(workspace, request, show, partial(tqdm.write, file=sys.stderr))
        show("Done" if status.tasks else "Up to date", 1)
    for line in failure_lines(status):
        warnings.warn(line, stacklevel=3)


@contextmanager
def _script_hidden_from_workers() -> Iterator[None]:
    """A spawned worker would run the user's script again, unless that guards its `__main__`."""
    script = sys.modules["__main__"]
    spec, script.__spec__ = getattr(script, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        script.__spec__ = spec
