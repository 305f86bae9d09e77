"""What a study knows of CIRL: its ERM twin, what training recorded, and the module ablation."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from cas_core.analysis.models.ranking import ranking
from cas_core.analysis.models.seeds import over_seeds
from cas_core.errors import Undefined
from cas_core.metrics.attention import Values
from cas_core.spec.learner import CIRL_MODULES, Cirl, LearnerSpec
from cas_core.spec.measure import Setting
from cas_core.store.files import read_arrays
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults
from cas_core.study.twins import twins


class Twins(NamedTuple):
    cirl: Learner | None
    erm: Learner | None  # trained like `cirl` in all but the objective


def twins_of(fold: FoldResults, learner: Learner) -> Twins:
    """The trained CIRL model that is most like `learner`, and its twin."""
    trained = [each for each in fold.learners if each.trained and each.record.origin != "added"]
    cirl = max(
        (each for each in trained if each.spec.objective == "cirl"),
        key=lambda each: (
            each.id == learner.id,
            sum(ours == theirs for ours, theirs in zip(each.spec, learner.spec, strict=True)),
            sum(_switches(each.spec)),
        ),
        default=None,
    )
    alike = twins(trained, cirl, "objective") if cirl else []
    return Twins(cirl, next((each for each in alike if each.objective == "erm"), None))


def dependence(learner: Learner) -> pd.Series:
    """The validation features' mean squared correlation with each other, by training step."""
    history = training.history if (training := learner.folder.training()) else {}
    if "feature_dependence" not in history:
        raise Undefined(f"The study holds no record of how {learner.id} was trained.")
    return pd.Series(history["feature_dependence"], history["validation_step"])


def correlation(learner: Learner) -> Values:
    """Features of validation images (rows) against those of their mixes (columns)."""
    return _diagnostic(learner, "correlation")


def survival(learner: Learner) -> float:
    """The mean correlation of a feature with itself after the mix."""
    return float(correlation(learner).diagonal().mean())


def mask_scores(learner: Learner) -> Values:
    """How often the mask keeps each feature."""
    if not learner.spec.cirl.mask:
        raise Undefined("This model was trained without the mask.")
    return _diagnostic(learner, "mask_scores")


def ablation(fold: FoldResults, cirl: Learner, setting: Setting) -> pd.DataFrame:
    """`over_seeds` for the models that differ from `cirl` in its modules alone, ERM first."""
    variants = {
        each.id: each
        for each in twins(fold.learners, cirl, "objective", "seed")
        if each.objective == "erm" or (each.objective == "cirl" and _whole(each) == _whole(cirl))
    }
    pool = next(pool for pool in fold.pools if cirl.id in {each.id for each in pool.learners})
    ranked = ranking([pool], setting)
    table = over_seeds(ranked[ranked["learner"].isin(variants)], variants.values())
    table[list(CIRL_MODULES)] = [_switches(variants[each].spec) for each in table["learner"]]
    order = table[list(CIRL_MODULES)].sum(axis=1).argsort(kind="stable")
    return table.iloc[order].reset_index(drop=True)


def untried_modules(ablated: pd.DataFrame) -> list[str]:
    """The modules that no row of an `ablation` leaves out by itself."""
    one_off = ablated[ablated[list(CIRL_MODULES)].sum(axis=1) == len(CIRL_MODULES) - 1]
    return [module for module in CIRL_MODULES if one_off[module].all()]


def _switches(spec: LearnerSpec) -> Sequence[bool]:
    return [spec.objective == "cirl" and getattr(spec.cirl, module) for module in CIRL_MODULES]


def _whole(learner: Learner) -> Cirl:
    """Its settings of CIRL, with every module on."""
    return learner.spec.cirl.model_copy(update=dict.fromkeys(CIRL_MODULES, True))


def _diagnostic(learner: Learner, name: str) -> Values:
    if not learner.folder.diagnostics_path.exists():
        raise Undefined(f"The study holds no record of the features of {learner.id}.")
    return read_arrays(learner.folder.diagnostics_path)[name]
