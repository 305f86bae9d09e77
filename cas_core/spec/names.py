"""The names that users type, and the lookup that forgives case and offers the nearest."""

import difflib
from collections.abc import Iterable
from typing import Literal, get_args

from cas_core.errors import CasError

Regularizer = Literal["none", "dropout", "weight_decay"]
Sites = Literal["late", "spread"]
Mode = Literal["exact", "linear", "exhaustive"]
# What an effect measures (the logit or the margin) when a unit is set to zero, or to its mean.
Effect = Literal["logit", "margin", "logit_mean", "margin_mean"]
ShiftKind = Literal["amplitude", "blur", "noise", "edges", "mixed"]
Preset = Literal["quick", "paper"]

REGULARIZERS: tuple[Regularizer, ...] = get_args(Regularizer)
EFFECTS: tuple[Effect, ...] = get_args(Effect)

_MOST_OPTIONS_LISTED = 12


def normalise(name: str) -> str:
    """The form in which names that differ only in case, spaces, dashes or underscores agree."""
    return "_".join(name.casefold().replace("_", " ").replace("-", " ").split())


def choose(what: str, typed: str, options: Iterable[str]) -> str:
    """The option that `typed` names; otherwise an error that offers the nearest."""
    known = list(options)
    if typed in known:
        return typed
    by_form = {normalise(option): option for option in known}
    if normalise(typed) in by_form:
        return by_form[normalise(typed)]
    message = f"Unknown {what} {typed!r}."
    if nearest := difflib.get_close_matches(normalise(typed), by_form, n=1, cutoff=0.5):
        message += f" Did you mean {by_form[nearest[0]]!r}?"
    if 0 < len(known) <= _MOST_OPTIONS_LISTED:
        message += f" Choose from: {', '.join(known)}."
    raise CasError(message)
