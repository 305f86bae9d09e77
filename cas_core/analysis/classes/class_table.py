"""All that is known of each class in one domain: its recall, its rival and its drift."""

import numpy as np
import pandas as pd

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.classes.outlook import outlook
from cas_core.errors import Undefined
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader


def class_table(
    study: StudyReader, learner: Learner, domain: str | None, setting: Setting
) -> pd.DataFrame:
    """One row a class, by number. With no domain, on the sources and between them."""
    found, drift = outlook(study, learner, domain), Drift(learner, setting, to=domain)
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
