"""How circuits change along a graded shift: a built-in one, or any ordered series of domains."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from cas_core.analysis.models.scores import measured
from cas_core.errors import Undefined
from cas_core.metrics.alignment import alignment
from cas_core.spec.measure import ImageSet, Setting
from cas_core.study.learner import Learner


def shifts_of(learner: Learner) -> list[str]:
    """The built-in shifts that were measured."""
    return sorted({m.images.shift.kind for m in learner.files if m.extraction and m.images.shift})


def along_shift(learner: Learner, kind: str, setting: Setting) -> pd.DataFrame:
    """One row a strength, from 0 up: the shifted images' circuits against the unshifted ones'."""
    shifted = {
        m.images.shift.strength: m.images
        for m in learner.files
        if m.kind == "effects" and m.images.shift and m.images.shift.kind == kind
    }
    if not shifted:
        raise Undefined(f"The shift {kind!r} has not been measured. Add it with --shift {kind}.")
    unshifted = shifted[min(shifted)].replace(shift=None)
    return _along(learner, dict(sorted({0.0: unshifted, **shifted}.items())), setting)


def along_domains(learner: Learner, domains: Sequence[str], setting: Setting) -> pd.DataFrame:
    """One row a domain, in the given order: its circuits against the first one's."""
    return _along(learner, {domain: domain for domain in domains}, setting)


def _along(learner: Learner, steps: Mapping[Any, str | ImageSet], setting: Setting) -> pd.DataFrame:
    start = next(iter(steps.values()))
    rows = [
        {
            "step": step,
            **alignment(learner.matrix(start, images, setting))._asdict(),
            "accuracy": measured([learner], partial(Learner.accuracy, images=images))[
                "value"
            ].item(),
        }
        for step, images in steps.items()
    ]
    return pd.DataFrame(rows)
