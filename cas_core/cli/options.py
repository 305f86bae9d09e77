"""What commands share: common flags, flags made from a request's fields, and opening a study."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from cas_core.cli.output import note
from cas_core.errors import CasError
from cas_core.settings.base import literal_values
from cas_core.settings.measurements import KERNELS
from cas_core.settings.names import EFFECTS
from cas_core.settings.plugins import (
    Registry,
    admit_factory,
    lacking_factory,
    load_plugin,
    read_source,
)
from cas_core.settings.requests import flag_of
from cas_core.study.damage import DamageWarning, damage_notice
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace, output_path

Command = Callable[..., Any]


class Amount(click.FloatRange):
    """A number in a range. NaN is refused, although it passes every comparison with a limit."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Return the typed number."""
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number


def _keep_workspace(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value:
        context.meta["workspace"] = value


# It may stand before the command or after it.
workspace_option = click.option(
    "--workspace",
    metavar="DIR",
    expose_value=False,
    is_eager=True,
    callback=_keep_workspace,
    help="Where studies are kept. Default: $CAS_WORKSPACE, cache/ in a checkout, or user data.",
)


def _load_plugins(context: click.Context, _: click.Parameter, typed: tuple[str, ...]) -> None:
    for source in [read_source(file) for file in typed]:
        context.meta.setdefault("plugins", []).append(source.path)
        if context.command.name != "app":  # its server is another process, and loads them itself
            load_plugin(source)


# No field of a request, so that no TOML file, form or record can make code load.
plugin_option = click.option(
    "--plugin",
    metavar="FILE.py",
    multiple=True,
    expose_value=False,
    callback=_load_plugins,
    help="Run this file, which registers scores, kernels or objectives. Repeatable.",
)


def _admit_factories(context: click.Context, _: click.Parameter, typed: tuple[str, ...]) -> None:
    context.meta.setdefault("factories", []).extend(admit_factory(each).typed for each in typed)


factory_option = click.option(
    "--factory",
    metavar="FILE.py:FUNCTION",
    multiple=True,
    expose_value=False,
    callback=_admit_factories,
    help="Run this function, which returns a model's nn.Module. Repeatable, except to add one.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")


def typed_factory() -> str | None:
    """Return the `--factory` that builds the model to add, if one was typed."""
    typed = click.get_current_context().meta.get("factories", [])
    if len(set(typed)) > 1:
        raise CasError("Checkpoints that are added together share one --factory.")
    return typed[0] if typed else None


def workspace() -> Workspace:
    """Return the workspace that this command works in."""
    return Workspace.find(click.get_current_context().meta.get("workspace"))


def output_option(example: str) -> Callable[[Command], Command]:
    """Return the flag `-o`, which refuses a path whose writing would destroy something."""
    return click.option(
        "-o",
        "--output",
        required=True,
        type=click.Path(dir_okay=False, path_type=Path),
        callback=lambda _, __, path: output_path(path, workspace()),
        help=f"The file to write, such as {example}.",
    )


def opened(name: str) -> StudyReader:
    """Return a study, and name its damage when the command ends, by when all of it is known."""
    study, context = read_study(workspace(), name), click.get_current_context()
    context.with_resource(warnings.catch_warnings(action="ignore", category=DamageWarning))
    context.call_on_close(partial(_name_damage, study))
    if study.kernel_warning:
        note(f"Warning: {study.kernel_warning}")
    for reason in dict.fromkeys(lacking_factory(each.spec.build) for each in study.learners):
        if reason:
            note(f"Stored results are shown. {reason}")
    return study


def _name_damage(study: StudyReader) -> None:
    with suppress(CasError):  # the command's own error says more
        if notice := damage_notice(read_study(study.workspace, study.name), local=True):
            note(f"Warning: {notice}")


def setting_options(command: Command) -> Command:
    """Add the flags of a `Setting`: those of `comparison_options`, and `--effect`."""
    effect = click.option("--effect", metavar="|".join(EFFECTS), help="What an effect measures.")
    return comparison_options(effect(command))


def comparison_options(command: Command) -> Command:
    """Add `--k`, `--epsilon` and `--kernel`. One that is left out takes the study's default."""
    for add in (
        click.option("--kernel", metavar="|".join(KERNELS.ours), help="How circuits are compared."),
        click.option("--epsilon", type=float, help="ε: weaker edges are dropped."),
        click.option("--k", type=int, help="K: the units kept in each site."),
    ):
        command = add(command)
    return command


def field_options(model: type[BaseModel], names: Iterable[str]) -> list[click.Parameter]:
    """Return a flag for each of these fields. Values stay text: the model validates them."""
    return [_option(name, model.model_fields[name]) for name in names]


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that were typed."""
    return {name: value for name, value in values.items() if value not in (None, False, (), {})}


def _option(name: str, field: FieldInfo) -> click.Option:
    declarations, shape = [flag_of(name), name], get_origin(field.annotation)
    if field.annotation is bool:
        return click.Option(declarations, is_flag=True, help=field.description)
    repeatable = shape in (tuple, dict)
    return click.Option(
        declarations,
        multiple=repeatable,
        callback=_pairs if shape is dict else None,
        metavar="KEY=VALUE" if shape is dict else "|".join(_choices(field.annotation)) or "VALUE",
        help=f"{field.description} Repeatable." if repeatable else field.description,
    )


def _choices(annotation: Any) -> Sequence[str]:
    """Return the names that a field takes: a `Literal`'s, or a registry's built-in ones."""
    for item in get_args(annotation):
        for mark in get_args(item):
            if isinstance(mark, Registry):
                return mark.ours
    return literal_values(annotation)


def _pairs(_: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> dict[str, str]:
    pairs = {}
    for pair in typed:
        key, equals, value = pair.partition("=")
        if not equals:
            raise CasError(f"{option.opts[0]} takes KEY=VALUE, not {pair!r}.")
        pairs[key.strip()] = value.strip()
    return pairs
