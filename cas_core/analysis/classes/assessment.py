"""A study's learners held against a domain that arrived later, with or without labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.classes.rates import rates
from cas_core.analysis.models.scores import SCORES, Scoring, measured, scored
from cas_core.metrics.resampling import FEWEST_IMAGES
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader

_FEW_IMAGES = 100
_DIFFERENT_MIX = 0.25  # the share of images that would have to change class


def shown_scores() -> list[str]:
    return ["recommended", *(name for name, score in SCORES.items() if score.needs_target)]


@dataclass(frozen=True)
class Assessment:
    study: StudyReader
    domain: str
    setting: Setting

    def scores(self, fold: FoldResults) -> pd.DataFrame:
        """One row a learner, the recommended first. Accuracy needs labels."""
        scoring = Scoring(fold.learners, self.setting, self.domain)
        columns = {name: scored(scoring, name) for name in shown_scores()} | {
            "accuracy": measured(fold.learners, lambda x: x.accuracy(self.domain)),
            "balanced_accuracy": measured(fold.learners, self._balanced_accuracy),
        }
        table = pd.DataFrame({name: column["value"] for name, column in columns.items()})
        reasons = pd.concat([column["reason"] for column in columns.values()], axis=1)
        table["reason"] = [" ".join(r.dropna().unique()) or None for _, r in reasons.iterrows()]
        table.insert(0, "target", fold.target)
        table = table.sort_values("recommended", ascending=False, kind="stable")
        return table.reset_index(names="learner")

    def drift(self, learner: Learner) -> pd.DataFrame:
        """One row a class, by label or else by prediction: its mean drift from the sources."""
        found = Drift(learner, self.setting, to=self.domain)
        table = pd.DataFrame(
            {
                "class": learner.classes,
                "images": learner.table(self.domain, self.setting.effect).counts.sum(axis=0),
                "drift": found.drift,
                "noise": found.floor.noise,
                "drifting": found.found.drifting,
            }
        )
        return table.sort_values(["drifting", "drift"], ascending=False, ignore_index=True)

    def _balanced_accuracy(self, learner: Learner) -> float:
        learner.accuracy(self.domain)  # so that both give the same reason
        return rates(learner, self.domain).balanced


def sample_warnings(learner: Learner, domain: str) -> list[str]:
    """Where a new domain's images are few, or their classes are mixed unlike the sources'."""
    found, classes = learner.predictions(domain), len(learner.classes)
    labelled = bool((found.labels >= 0).all())
    mix = np.bincount(found.labels if labelled else found.logits.argmax(axis=1), None, classes)
    sources = np.concatenate([learner.predictions(s).labels for s in learner.fold.sources])
    gap = mix / mix.sum() - np.bincount(sources, None, classes) / len(sources)
    warnings = []
    if mix.sum() < max(_FEW_IMAGES, FEWEST_IMAGES * classes):
        warnings.append(
            f"There are only {mix.sum()} images for {classes} classes, so these figures are rough."
        )
    if np.abs(gap).sum() / 2 > _DIFFERENT_MIX:
        most = gap.argmax()
        warnings.append(
            f"The {'' if labelled else 'predicted '}class mix differs from the sources': "
            f"{learner.classes[most]!r} makes up {mix[most] / mix.sum():.0%}, against "
            f"{mix[most] / mix.sum() - gap[most]:.0%}. The scores that see these images "
            "assume a like mix."
        )
    return warnings
