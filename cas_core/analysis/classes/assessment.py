"""A study's models held against a domain that arrived later, with or without labels."""

from dataclasses import dataclass

import pandas as pd

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.classes.rates import rates
from cas_core.analysis.models.scores import SCORES, Scoring, measured, scored
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults
from cas_core.study.reader import StudyReader


def shown_scores() -> list[str]:
    return ["recommended", *(name for name, score in SCORES.items() if score.needs_target)]


@dataclass(frozen=True)
class Assessment:
    study: StudyReader
    domain: str
    setting: Setting

    def scores(self, fold: FoldResults) -> pd.DataFrame:
        """One row a model, the recommended first. Accuracy needs labels."""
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
