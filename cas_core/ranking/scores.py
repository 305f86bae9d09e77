"""Every score by which models can be ordered, ours and those that a user gives in a file.

Each is oriented so that higher is better. To build one in, add it to `_OURS`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cas_core.circuits.similarity import source_alignment
from cas_core.data.sheets import numbers_in, read_columns
from cas_core.errors import CasError, Undefined
from cas_core.ranking.baselines import aline_d, atc, feature_likeness, nuclear_norm
from cas_core.ranking.robustness import recommended
from cas_core.ranking.variants import any_screened, fair_cas, neuron_cas, with_heads
from cas_core.settings.measurements import Setting
from cas_core.settings.names import Effect
from cas_core.settings.plugins import Registry
from cas_core.study import memo
from cas_core.study.domains import measured
from cas_core.study.files import read_arrays
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

_UNNAMED = re.compile(r"column \d+|Unnamed: \d+")  # such as the row numbers that pandas writes


@dataclass(frozen=True, eq=False)
class Scoring:
    """Some models of one fold, held against a domain that they were not trained on."""

    learners: Sequence[Learner]
    setting: Setting
    domain: str | None

    @property
    def target(self) -> str:
        """The domain that the models are held against, which must exist."""
        if self.domain is None:
            raise Undefined("It needs images of a held-out domain, and there is none.")
        return self.domain

    @cached_property
    def agreement_estimates(self) -> dict[str, float]:
        """ALine-D's estimate for each model, which takes all the models at once."""
        target = self.target
        ready = [
            x
            for x in self.learners
            if all(x.has("predictions", d) for d in (*x.fold.sources, target))
        ]
        if len(ready) < 3:
            raise Undefined(f"ALine-D needs three models, and has {len(ready)}.")
        estimates = aline_d(
            [_source_logits(learner).argmax(axis=1) for learner in ready],
            _source_labels(ready[0]),
            [learner.predictions(target).logits.argmax(axis=1) for learner in ready],
        )
        pairs = zip(ready, estimates.tolist(), strict=True)
        return {learner.id: estimate for learner, estimate in pairs if not np.isnan(estimate)}


@dataclass(frozen=True)
class Score:
    """One way to order models."""

    label: str
    measure: Callable[[Learner, Scoring], float]
    needs_target: bool = False  # it sees the held-out domain's images, but never their labels
    effect: Effect | None = None  # set for CAS on each kind of effect

    @property
    def marked(self) -> str:
        """Its label, with a * if it sees the held-out domain's images."""
        return f"{self.label} *" if self.needs_target else self.label


def _cas(label: str, effect: Effect) -> Score:
    def measure(learner: Learner, scoring: Scoring) -> float:
        return source_alignment(learner, scoring.setting.replace(effect=effect)).cas

    return Score(label, measure, effect=effect)


def _likeness(name: str) -> Callable[[Learner, Scoring], float]:
    return lambda learner, _: feature_likeness(learner, name)


def _source_logits(learner: Learner) -> np.ndarray:
    return np.concatenate([learner.predictions(each).logits for each in learner.fold.sources])


def _source_labels(learner: Learner) -> np.ndarray:
    return np.concatenate([learner.predictions(each).labels for each in learner.fold.sources])


def _atc(learner: Learner, scoring: Scoring) -> float:
    target = learner.predictions(scoring.target).logits
    return atc(_source_logits(learner), _source_labels(learner), target)


def _aline_d(learner: Learner, scoring: Scoring) -> float:
    learner.find("predictions", scoring.target)
    if learner.id not in scoring.agreement_estimates:
        raise Undefined("It agrees with the other models too much or too little.")
    return scoring.agreement_estimates[learner.id]


def _projnorm(learner: Learner, scoring: Scoring) -> float:
    if not learner.has("projnorm", scoring.target):
        raise Undefined("ProjNorm trains, so it is measured only with --projnorm.")
    return -float(memo.read(learner.find("projnorm", scoring.target), read_arrays)["distance"])


_OURS = {
    "recommended": Score("Robustness", lambda learner, _: recommended(learner)),
    "cas": _cas("CAS", "logit"),
    "cas_fair": Score("Fair CAS", lambda learner, _: fair_cas(learner)),
    "cas_margin": _cas("CAS on the margin", "margin"),
    "cas_logit_mean": _cas("CAS, units set to their mean", "logit_mean"),
    "cas_margin_mean": _cas("CAS on the margin, units set to their mean", "margin_mean"),
    "cas_neurons": Score(
        "CAS without heads",
        lambda learner, scoring: neuron_cas(learner, scoring.setting.replace(effect="logit")),
    ),
    "source_accuracy": Score("Source accuracy", lambda learner, _: learner.source_accuracy()),
    "worst_source_accuracy": Score(
        "Worst source accuracy", lambda learner, _: min(map(learner.accuracy, learner.fold.sources))
    ),
    "cka": Score("CKA", _likeness("cka")),
    "svcca": Score("SVCCA", _likeness("svcca")),
    "rsa": Score("RSA", _likeness("rsa")),
    "atc": Score("ATC", _atc, needs_target=True),
    "aline_d": Score("ALine-D", _aline_d, needs_target=True),
    "projnorm": Score("ProjNorm", _projnorm, needs_target=True),
    "nuclear_norm": Score(
        "Nuclear norm",
        lambda learner, scoring: nuclear_norm(learner.predictions(scoring.target).logits),
        needs_target=True,
    ),
}
SCORES: Registry[Score] = Registry("score")
for _name, _score in _OURS.items():
    SCORES.register(_name, _score)


def is_variant_of_cas(name: str) -> bool:
    """Return whether a score is one of our variants of CAS, which only the commands show."""
    return name.startswith("cas_") and name not in SCORES.plugins


def cas_name(effect: Effect) -> str:
    """Return the name of the score that is CAS on this kind of effect."""
    return next(name for name, score in SCORES.items() if score.effect == effect)


def score_names(learners: Sequence[Learner]) -> list[str]:
    """Return every score's name, but for variants of CAS that no model was measured for."""
    effects = {None, "logit", *(effect for learner in learners for effect in learner.effects)}
    names = [name for name, score in SCORES.items() if score.effect in effects]
    apply = {"cas_neurons": any(with_heads(learners)), "cas_fair": any_screened(learners)}
    return [name for name in names if apply.get(name, True)]


def scored(scoring: Scoring, name: str) -> pd.DataFrame:
    """Return a row for each model, with the score's `value`, or NaN and the `reason`."""
    return measured(scoring.learners, lambda learner: SCORES[name].measure(learner, scoring))


class GivenScores(NamedTuple):
    """Scores that were computed elsewhere."""

    values: pd.DataFrame  # by model id and score; higher is better
    ignored: list[str]  # the columns that hold no score


def read_scores(study: StudyReader, file: Path) -> GivenScores:
    """Read a table that has the column `learner`, and a column for each further score."""
    cells = read_columns(file, "learner")
    ids = pd.Series([_id(study, file, *row) for row in cells["learner"].items()], cells.index)
    headings, columns = cells.columns[1:], {}
    numbers = numbers_in(cells[[x for x in headings if not _UNNAMED.fullmatch(x)]], file.name)
    for heading, values in numbers.items():
        known = pd.DataFrame({"id": ids, "value": values}).dropna().drop_duplicates()
        if (again := known["id"].duplicated()).any():
            line = again.idxmax()
            raise CasError(f"{file.name}, line {line}: {ids[line]} has a second {heading!r}.")
        name = f"{heading} (given)" if heading in SCORES else heading
        columns[name] = known.set_index("id")["value"]
    if not columns:
        raise CasError(f"{file.name} holds no score. Give each a named column of numbers.")
    return GivenScores(pd.DataFrame(columns), [x for x in headings if x not in numbers])


def _id(study: StudyReader, file: Path, line: int, typed: str) -> str:
    try:
        if not typed:
            raise CasError("The row names no model. `cas rank --json` lists their ids.")
        return study.learner(typed).id
    except CasError as mistake:
        raise CasError(f"{file.name}, line {line}: {mistake}") from mistake
