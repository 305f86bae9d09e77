"""Checks checkpoints for a run's planner, and writes their weights as a study keeps them."""

from pathlib import Path

from torch import Tensor

from cas_core.models.adopting import adopt_backbone, adopt_model
from cas_core.spec.added import KEPT_HEAD, Asked, Found
from cas_core.store.files import write_arrays
from cas_core.worker.loaded import as_arrays


def keep_backbone(source: Path, target: Path, asked: Asked, stamp: str = "") -> None:
    model, found = adopt_backbone(source, asked)
    _write(target, model.state_dict(), found.replace(stamp=stamp))


def keep_model(source: Path, target: Path, asked: Asked, stamp: str = "") -> None:
    weights, head, found = adopt_model(source, asked)
    _write(target, weights | head.state_dict(prefix=KEPT_HEAD), found.replace(stamp=stamp))


def _write(target: Path, state: dict[str, Tensor], found: Found) -> None:
    write_arrays(target, as_arrays(state), found.model_dump(mode="json"))
