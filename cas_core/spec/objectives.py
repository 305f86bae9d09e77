"""The objectives by name, each with the settings that it owns. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from cas_core.spec.learner import Value
from cas_core.spec.plugins.registry import Registry


@dataclass(frozen=True)
class Objective:
    label: str
    code: type | str  # a class, or its `module:name`, which only a worker imports
    settings: Mapping[str, Value]  # with their defaults

    def load(self) -> Any:
        return resolve_name(self.code) if isinstance(self.code, str) else self.code


OBJECTIVES: Registry[Objective] = Registry("objective")
