"""The commands that start work: one for each kind of order."""

import inspect
from pathlib import Path
from typing import Any, get_origin

import click

from cas_core.cli.options import field_options, given, workspace, workspace_option
from cas_core.cli.output import note, progress_line
from cas_core.jobs.runner import PLANNERS, Runner, new_run
from cas_core.spec.config import read_config
from cas_core.spec.orders import Order


def _command(kind: type[Order]) -> click.Command:
    def carry_out(config: Path | None, **flags: Any) -> None:
        written = read_config(config, kind) if config else {}
        _run(kind.parse(**written | given(flags)))

    fields = kind.model_fields
    arguments = [
        click.Argument(
            [name], required=False, nargs=-1 if get_origin(fields[name].annotation) is tuple else 1
        )
        for name in kind.arguments
    ]
    # A subclass's own fields matter most, so they come first in the help.
    ordered = dict.fromkeys(name for base in kind.mro() for name in inspect.get_annotations(base))
    flags = field_options(kind, (n for n in ordered if n in fields and n not in kind.arguments))
    config = click.Option(
        ["--config"],
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A TOML file with these flags as keys. Typed flags win.",
    )
    parameters = [*arguments, *flags, config]
    command = click.Command(kind.verb, callback=carry_out, params=parameters, help=kind.__doc__)
    return workspace_option(command)


def _run(order: Order) -> None:
    with progress_line() as show:
        folder = new_run(workspace(), [order])
        status = Runner(workspace(), folder, lambda s: show(s.stage, s.share), note).run()
    failed = {learner: task.failure for learner, task in status.tasks.items() if task.failure}
    for learner, message in failed.items():
        note(f"{learner} failed: {message}")
    finished = len(status.tasks) - len(failed)
    if status.tasks:
        note(f"Finished {finished} of {len(status.tasks)} learners. See `cas rank` or `cas app`.")
    else:
        note(f"The study {order.study!r} is up to date.")


COMMANDS = [_command(kind) for kind in PLANNERS]
