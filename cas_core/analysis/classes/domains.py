"""Each class in each domain: how far its circuit is from the sources', and how it is recognised."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.classes.outlook import outlook
from cas_core.errors import Undefined
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner, Matrix
from cas_core.study.reader import StudyReader


class ByDomain(NamedTuple):
    """One value or one row a class. NaN where something is not measured."""

    drift: Matrix  # the mean over the other source domains
    drifting: NDArray[np.bool_]
    recall: Matrix


def by_domain(learner: Learner, domain: str, setting: Setting) -> ByDomain:
    found, drift = Drift(learner, setting, to=domain), np.full(len(learner.classes), np.nan)
    drifting = np.zeros(len(drift), bool)
    with suppress(Undefined):
        drift, drifting = found.drift, found.found.drifting
    return ByDomain(drift, drifting, found.confusion_shares.diagonal())


def by_domains(learner: Learner, domains: Iterable[str], setting: Setting) -> ByDomain:
    """With one column a domain."""
    found = [by_domain(learner, domain, setting) for domain in domains]
    return ByDomain(*map(np.column_stack, zip(*found, strict=True)))


class Recalls(NamedTuple):
    table: pd.DataFrame  # a row a class, by number, and a column a domain
    estimated: list[str]  # the domains that have no labels


def recalls_in(study: StudyReader, learner: Learner, domains: Iterable[str]) -> Recalls:
    """A domain that has no confident figure is left out."""
    found = {}
    for domain in domains:
        with suppress(Undefined):
            if not (each := outlook(study, learner.scored, domain)).reason:
                found[domain] = each
    table = {domain: each.classes["recall"] for domain, each in found.items()}
    estimated = [domain for domain, each in found.items() if each.basis == "estimated"]
    return Recalls(pd.DataFrame(table, range(len(learner.classes))), estimated)
