"""`Study`, and the two ways to get one. Its methods lie in the files beside this one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cas_core.api.changing import Changing
from cas_core.api.choosing import Choosing
from cas_core.api.circuits import Circuits
from cas_core.api.inspecting import Inspecting
from cas_core.api.working import as_flags, work
from cas_core.spec.config import request_from
from cas_core.spec.plugins.factories import admit_factory
from cas_core.spec.plugins.files import admit, load_plugin
from cas_core.spec.requests.training import RunRequest
from cas_core.store.workspace import Workspace
from cas_core.study.reader import read_study


class Study(Choosing, Inspecting, Circuits, Changing):
    """A study's results, as they are at each call. Get one from `open_study` or `run`.

    A model (`learner`) is named by its id, or by a start of it that no other has. Where a method
    takes `k`, `epsilon`, `kernel` or `effect`, each that is left out takes the study's default. A
    damaged or missing file is named in a warning, with the command that mends it.

    Attributes
    ----------
    name : str
        Its name in the workspace.

    Examples
    --------
    >>> study = open_study("demo")
    >>> study.classes(study.advice("street")["learner"], "street")
    """

    def _repr_html_(self) -> str:
        from cas_core.report.summary import summary_html

        return summary_html(read_study(self._workspace, self.name))


def open_study(
    name: str, workspace: str | Path | None = None, *, factory: str | Sequence[str] = ()
) -> Study:
    """Open a study. Opening writes nothing.

    Parameters
    ----------
    name : str
        As `cas list` shows it.
    workspace : str or Path, optional
        Where studies are kept. By default, where the `cas` command keeps them.
    factory : str or list of str, optional
        FILE.py:FUNCTION, as for `--factory`: lets this program run a model's own code.

    Returns
    -------
    Study

    Examples
    --------
    >>> open_study("demo").advice()["learner"]
    """
    for typed in [factory] if isinstance(factory, str) else factory:
        admit_factory(typed)
    return Study(name, workspace)


def run(
    data: str | Path | None = None,
    study: str | None = None,
    *,
    workspace: str | Path | None = None,
    config: str | Path | None = None,
    plugin: str | Path | Sequence[str | Path] = (),
    **flags: Any,
) -> Study:
    """Train a pool of models and measure them, as `cas run` does, with a progress bar.

    Only what is missing is done, so the same call resumes a run that was interrupted. A model that
    fails is named in a warning, and stops no other.

    Parameters
    ----------
    data : str or Path
        A folder of `domain/class/image`, or any other form that `cas run` reads.
    study : str
        The study's name.
    workspace : str or Path, optional
        Where studies are kept. By default, where the `cas` command keeps them.
    config : str or Path, optional
        A TOML file with the flags as keys. Keywords win.
    plugin : str, Path or a list of them, optional
        Python files to run first, which register scores, kernels or objectives.
    **flags
        The command's flags, with underscores for dashes, and `class_` for `--class`. A repeatable
        flag takes one value or a list, and a `KEY=VALUE` flag a dict, in which a list is a sweep.

    Returns
    -------
    Study

    Examples
    --------
    >>> study = run(
    ...     "images", study="mine", target="all", objective=["erm", "irm"], recipe={"steps": 200}
    ... )
    >>> study.advice()["learner"]
    """
    for file in [plugin] if isinstance(plugin, str | Path) else plugin:
        load_plugin(admit(file))
    given = as_flags(flags | {"data": data, "study": study})
    request = request_from(RunRequest, given, Path(config) if config else None)
    found = Workspace.find(workspace)
    work(found, request)
    return Study(request.study, found.path)
