"""The model factories that the user typed. A study or a request can name one, and never add one."""

from pathlib import Path
from typing import NamedTuple

from cas_core.errors import CasError, Undefined
from cas_core.spec.learner import Build
from cas_core.spec.plugins.files import Source, read_source


class Factory(NamedTuple):
    source: Source
    function: str

    @property
    def typed(self) -> str:
        return f"{self.source.path}:{self.function}"

    @property
    def build(self) -> Build:
        """How a study records it: without the folder, since a study keeps no path."""
        name = f"{self.source.path.name}:{self.function}"
        return Build(factory=name, factory_digest=self.source.digest)


FACTORIES: list[Factory] = []


def read_factory(typed: str) -> Factory:
    file, function = _parts(typed)
    return Factory(read_source(file), function)


def admit_factory(typed: str) -> Factory:
    """Let this process and its workers call a function. Call it only with what the user typed."""
    factory = read_factory(typed)
    FACTORIES[:] = [*(each for each in FACTORIES if each.typed != factory.typed), factory]
    return factory


def admitted_factory(named: str) -> Factory:
    """The one that a request names by its path. No file is read."""
    file, function = _parts(named)
    wanted = f"{Path(file).expanduser().resolve()}:{function}"
    if found := next((each for each in FACTORIES if each.typed == wanted), None):
        return found
    raise CasError(_needs_flag(named))


def factory_for(build: Build) -> Factory:
    """The one with the recorded text, so a file may be renamed; or else, edited, with its name."""
    function = build.factory.rpartition(":")[2]
    alike = [each for each in FACTORIES if each.function == function]
    fitting = [each for each in alike if each.source.digest == build.factory_digest]
    fitting += [each for each in alike if each.build.factory == build.factory]
    if not fitting:
        raise Undefined(_needs_flag(build.factory))
    return fitting[0]


def lacking_factory(build: Build) -> str | None:
    """Why a model cannot run in this command, if it cannot."""
    try:
        if build.factory:
            factory_for(build)
    except Undefined as reason:
        return str(reason)
    return None


def _parts(typed: str) -> tuple[str, str]:
    file, _, function = typed.strip().rpartition(":")
    if not (file and function.isidentifier()):
        raise CasError(f"--factory takes FILE.py:FUNCTION, not {typed!r}.")
    return file, function


def _needs_flag(name: str) -> str:
    return (
        f"A model's own code runs only when you type --factory {name} on the command line, "
        "or start `cas app` with it."
    )
