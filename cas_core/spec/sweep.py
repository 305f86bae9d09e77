"""Sweeps: `KEY=A,B,C` asks for a model at each value, and several keys for every combination."""

import re
from collections.abc import Container, Iterable, Mapping
from itertools import product

from cas_core.errors import CasError
from cas_core.spec.learner import Value
from cas_core.spec.names import choose

# What follows a comma in 0,001 or 1,000: nobody types a value of a sweep so.
_DIGITS_OF_ONE_NUMBER = re.compile(r"0\d")


class Sweep:
    """The values typed for each of some settings."""

    def __init__(self, typed: Mapping[str, Value | list[Value]], known: Iterable[str]) -> None:
        known = list(known)
        self.values = {choose("setting", k, known): _listed(k, v) for k, v in typed.items()}

    @property
    def fixed(self) -> dict[str, Value]:
        return {key: values[0] for key, values in self.values.items() if len(values) == 1}

    @property
    def swept(self) -> list[str]:
        return [key for key, values in self.values.items() if len(values) > 1]

    def points(self, without: Container[str] = ()) -> list[dict[str, Value]]:
        """Every combination. The keys `without` are left out."""
        kept = {key: values for key, values in self.values.items() if key not in without}
        return [dict(zip(kept, values, strict=True)) for values in product(*kept.values())]


def _listed(key: str, typed: Value | list[Value]) -> list[Value]:
    if isinstance(typed, list):
        if not typed:
            raise CasError(f"Give {key} at least one value.")
        return typed
    if not isinstance(typed, str) or "," not in typed:
        return [typed]
    words = [word.strip() for word in typed.strip("[]() ").removesuffix(",").split(",")]
    if any(_DIGITS_OF_ONE_NUMBER.match(word) for word in words[1:]):
        raise CasError(
            f"Bad {key} {typed!r}: commas separate the values of a sweep. "
            "Write each number as in 0.001 or 1000."
        )
    return [*words]
