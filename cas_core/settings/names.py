"""The names that users type, and the lookup that forgives case and offers the nearest name."""

import difflib
from collections.abc import Iterable
from typing import Literal, get_args

from cas_core.errors import CasError

Regularizer = Literal["none", "dropout", "weight_decay"]
Sites = Literal["late", "spread"]
Mode = Literal["exact", "linear", "exhaustive"]
# What an effect measures (the logit or the margin) when a unit is set to zero, or to its mean.
Effect = Literal["logit", "margin", "logit_mean", "margin_mean"]
# Whose units a circuit is made of. A model without adapters has only its backbone's.
Units = Literal["adapter", "backbone"]
ShiftKind = Literal["amplitude", "blur", "noise", "edges", "mixed"]
Preset = Literal["quick", "paper"]

DEVICE_VARIABLE = "CAS_DEVICE"  # names the device wherever no flag does
_DEVICES = ("cuda", "mps", "cpu")
_MOST_OPTIONS_LISTED = 12  # more would not fit a message of one line

REGULARIZERS: tuple[Regularizer, ...] = get_args(Regularizer)
EFFECTS: tuple[Effect, ...] = get_args(Effect)
UNITS: tuple[Units, ...] = get_args(Units)


def normalise(name: str) -> str:
    """Return the form in which names agree that differ in case, spaces, dashes or underscores."""
    return "_".join(name.casefold().replace("_", " ").replace("-", " ").split())


def choose(what: str, typed: str, options: Iterable[str]) -> str:
    """Return the option that `typed` names, or raise an error that offers the nearest."""
    known = list(options)
    if typed in known:
        return typed
    by_form = {normalise(option): option for option in known}
    alike = list(dict.fromkeys(each for each in known if normalise(each) == normalise(typed)))
    if len(alike) > 1:
        raise CasError(f"The {what} {typed!r} could be {' or '.join(map(repr, alike))}.")
    if alike:
        return alike[0]
    message = f"Unknown {what} {typed!r}."
    if nearest := difflib.get_close_matches(normalise(typed), by_form, n=1, cutoff=0.5):
        message += f" Did you mean {by_form[nearest[0]]!r}?"
    if 0 < len(known) <= _MOST_OPTIONS_LISTED:
        message += f" Choose from: {', '.join(known)}."
    raise CasError(message)


def device_named(name: str | None) -> tuple[str, int | None]:
    """Return a device's kind, or `auto`, and its index."""
    kind, colon, index = (name or "auto").strip().lower().partition(":")
    is_known = kind in _DEVICES and (not colon or index.isdecimal())
    if not is_known and (kind != "auto" or colon):
        raise CasError(f"Unknown device {name!r}. Choose from: cuda, cuda:N, mps, cpu.")
    return kind, int(index) if colon else None


def choose_by_start(what: str, typed: str, options: Iterable[str]) -> str:
    """Return the option that `typed` names, or the only one that starts so."""
    known = list(options)
    starting = [each for each in known if each.startswith(typed.lower())]
    if typed not in known and len(starting) > 1:
        raise CasError(
            f"{len(starting)} {what}s start with {typed!r}, such as {starting[0]} and "
            f"{starting[1]}. `cas rank` lists them."
        )
    return starting[0] if len(starting) == 1 else choose(what, typed, known)
