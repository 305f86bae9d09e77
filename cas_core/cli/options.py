"""Flags that several commands share, and flags made from the fields of a request."""

import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from cas_core.cli.output import note
from cas_core.errors import CasError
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
    """NaN passes every comparison that `FloatRange` makes."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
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
    """The one that builds the model to add."""
    typed = click.get_current_context().meta.get("factories", [])
    if len(set(typed)) > 1:
        raise CasError("Checkpoints that are added together share one --factory.")
    return typed[0] if typed else None


def workspace() -> Workspace:
    return Workspace.find(click.get_current_context().meta.get("workspace"))


def output_option(example: str) -> Callable[[Command], Command]:
    return click.option(
        "-o",
        "--output",
        required=True,
        type=click.Path(dir_okay=False, path_type=Path),
        callback=lambda _, __, path: output_path(path, workspace()),
        help=f"The file to write, such as {example}.",
    )


def opened(name: str) -> StudyReader:
    """The study. Its damage is named when the command ends, by when all that mattered is known."""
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
    effect = click.option("--effect", metavar="|".join(EFFECTS), help="What an effect measures.")
    return comparison_options(effect(command))


def comparison_options(command: Command) -> Command:
    """Each flag that is left out takes the study's default."""
    for add in (
        click.option("--kernel", metavar="|".join(KERNELS.ours), help="How circuits are compared."),
        click.option("--epsilon", type=float, help="ε: weaker edges are dropped."),
        click.option("--k", type=int, help="K: the units kept in each site."),
    ):
        command = add(command)
    return command


def field_options(model: type[BaseModel], names: Iterable[str]) -> list[click.Parameter]:
    """A flag for each field. Values stay text: the model validates them."""
    return [_option(name, model.model_fields[name]) for name in names]


def given(values: dict[str, Any]) -> dict[str, Any]:
    """The flags that were typed."""
    return {name: value for name, value in values.items() if value not in (None, False, (), {})}


def _option(name: str, field: FieldInfo) -> click.Option:
    declarations, shape = [flag_of(name), name], get_origin(field.annotation)
    if field.annotation is bool:
        return click.Option(declarations, is_flag=True, help=field.description)
    inner = (field.annotation, *get_args(field.annotation))
    names = [name for each in inner if get_origin(each) is Literal for name in get_args(each)]
    names += [
        name for x in inner for r in get_args(x) if isinstance(r, Registry) for name in r.ours
    ]
    repeatable = shape in (tuple, dict)
    return click.Option(
        declarations,
        multiple=repeatable,
        callback=_pairs if shape is dict else None,
        metavar="KEY=VALUE" if shape is dict else "|".join(names) or "VALUE",
        help=f"{field.description}{' Repeatable.' * repeatable}",
    )


def _pairs(_: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> dict[str, str]:
    for pair in typed:
        if "=" not in pair:
            raise CasError(f"{option.opts[0]} takes KEY=VALUE, not {pair!r}.")
    return {key.strip(): value.strip() for key, _, value in (p.partition("=") for p in typed)}
