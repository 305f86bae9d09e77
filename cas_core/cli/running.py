"""The commands that start work: one for each kind of request."""

import inspect
import shlex
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_origin

import click

from cas_core.cli.assessing import model_options, requests_to_assess, show_assessment
from cas_core.cli.options import (
    field_options,
    given,
    json_option,
    opened,
    typed_factory,
    workspace,
)
from cas_core.cli.output import note
from cas_core.cli.ranking import show_added
from cas_core.display.text import counted
from cas_core.errors import CasError
from cas_core.runs.runner import PLANNERS, failure_lines, requests_of, run_with_bar, start_run
from cas_core.settings.config import request_from
from cas_core.settings.requests import AddModelRequest, AssessRequest, Request
from cas_core.study.progress import RunStatus, duration_words

# What a request's command prints once its run has ended. It may return an exit status.
_FINDINGS: dict[type[Request], Callable[[Any, bool], int | None]] = {
    AddModelRequest: show_added,
    AssessRequest: show_assessment,
}


def _command(kind: type[Request]) -> click.Command:
    """Return the command of a kind of request, with a flag for each of its fields."""

    def carry_out(
        config: Path | None, detach: bool, as_json: bool = False, **flags: Any
    ) -> int | None:
        if kind is AssessRequest:
            requests = requests_to_assess(flags, config)
        else:
            factory = typed_factory() if "factory" in fields else None
            requests = [request_from(kind, given(flags | {"factory": factory}), config)]
        if detach:
            _detach(requests)
            return None
        request = requests_of(run_here(*requests).record)[-1]
        opened(request.study)  # it names the damage that this run was not asked to redo
        return _FINDINGS[kind](request, as_json) if kind in _FINDINGS else None

    fields = kind.model_fields
    arguments = [
        click.Argument(
            [name], required=False, nargs=-1 if get_origin(fields[name].annotation) is tuple else 1
        )
        for name in kind.arguments
    ]
    # A subclass's own fields matter most, so they come first in the help.
    ordered = dict.fromkeys(name for base in kind.mro() for name in inspect.get_annotations(base))
    apart = (*kind.arguments, "factory")  # every command has --factory
    flags = field_options(kind, (n for n in ordered if n in fields and n not in apart))
    if kind is AssessRequest:
        flags += model_options()
    config = click.Option(
        ["--config"],
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A TOML file with these flags as keys. Typed flags win.",
    )
    detach = click.Option(
        ["--detach"], is_flag=True, help="Run in the background, after the study's earlier runs."
    )
    parameters = [*arguments, *flags, config, detach]
    command = click.Command(kind.verb, callback=carry_out, params=parameters, help=kind.__doc__)
    return json_option(command) if kind in _FINDINGS else command


def _detach(requests: list[Request]) -> None:
    if any(isinstance(request, AssessRequest) and request.has_limits for request in requests):
        raise CasError("A gate answers by its exit status, so it cannot run with --detach.")
    study = shlex.quote(start_run(workspace(), *requests).study)
    note(f"Started. Follow it with `cas runs {study}`, and stop it with `cas cancel {study}`.")


def run_here(*requests: Request) -> RunStatus:
    """Carry out requests with a progress bar, and say how it ended."""
    if hasattr(signal, "SIGHUP"):  # a run, and its workers, outlive a dropped SSH connection
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    status = run_with_bar(workspace(), *requests)
    for line in failure_lines(status):
        note(line)
    if status.tasks:
        note(
            f"Finished {len(status.finished)} of {counted(len(status.tasks), 'model')} in "
            f"{duration_words(status.seconds)}. See `cas app`."
        )
    elif status.record.working_since:  # the references alone had work
        note(f"Finished in {duration_words(status.seconds)}. See `cas app`.")
    else:
        note(f"The study {status.folder.study!r} is up to date.")
    return status


COMMANDS = [_command(kind) for kind in PLANNERS]
