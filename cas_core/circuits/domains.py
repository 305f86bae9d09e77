"""How far circuits drift in a new domain beside each class's recall, and along a graded shift."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cas_core.circuits.drift import Drift
from cas_core.circuits.similarity import alignment, similarity_matrix
from cas_core.errors import Undefined
from cas_core.estimates.class_report import class_report
from cas_core.settings.measurements import ImageSet, Setting
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader


def class_table(
    study: StudyReader, learner: Learner, domain: str | None, setting: Setting
) -> pd.DataFrame:
    """Return the class report with each class's drift. With no domain, it is of the sources."""
    found, drift = class_report(study, learner, domain), Drift(learner, setting, second=domain)
    try:
        table = found.classes.assign(
            drift=drift.drift, noise=drift.floor.noise, drifting=drift.found.drifting
        )
        lacking = drift.why_no_floor
    except Undefined as missing:
        table = found.classes.assign(drift=np.nan, noise=np.nan, drifting=False)
        lacking = str(missing)
    reason = " ".join(filter(None, [found.reason, lacking]))
    table.attrs = {"basis": found.basis, "reason": reason or None}
    return table


def shifts_of(learner: Learner) -> list[str]:
    """Return the built-in shifts that were measured."""
    return sorted({m.images.shift.kind for m in learner.files if m.extraction and m.images.shift})


def along_shift(learner: Learner, kind: str, setting: Setting) -> pd.DataFrame:
    """Return a row for each strength from 0 up, which compares its circuits with the unshifted."""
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
    """Return a row for each domain in turn, which compares its circuits with the first one's."""
    return _along(learner, {domain: domain for domain in domains}, setting)


def _along(learner: Learner, steps: Mapping[Any, str | ImageSet], setting: Setting) -> pd.DataFrame:
    start, rows = next(iter(steps.values())), []
    for step, images in steps.items():
        terms = alignment(similarity_matrix(learner, start, images, setting))._asdict()
        try:
            accuracy = learner.accuracy(images)
        except Undefined:
            accuracy = np.nan
        rows.append({"step": step, **terms, "accuracy": accuracy})
    return pd.DataFrame(rows)
