"""Which model to take: the methods of `Study` that compare its models."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import pandas as pd

from cas_core.analysis.models.advice import advice
from cas_core.analysis.models.backtest import Within, backtest
from cas_core.analysis.models.given_scores import read_scores
from cas_core.analysis.models.ranking import ranking
from cas_core.analysis.models.scores import SCORES, cas_name
from cas_core.analysis.models.standings import standings, starred, with_copies, with_damage
from cas_core.api.reading import Opened
from cas_core.spec.names import choose
from cas_core.study.labels import learner_labels

if TYPE_CHECKING:
    import plotly.graph_objects as go


class Choosing(Opened):
    def advice(self, domain: str | None = None) -> dict[str, Any]:
        """The model to take and the classes that fail, as the dashboard's first page gives them.

        Parameters
        ----------
        domain : str, optional
            A held-out or assessed domain. With none, only the source domains are seen.

        Returns
        -------
        dict
            - `learner`, the model's id, and `chosen_by`: "labels", "estimate" or "sources";
            - `tied`: the models that the sources cannot tell from it;
            - `accuracy` on `images` images, with a 90 % interval from `accuracy_low` to
              `accuracy_high`, and its `basis`: "measured", "estimated" or "sources";
            - `classes`, a `pandas.DataFrame` with a row a class, and the names of those `failing`;
            - `domain`, `warnings`, and the `reason` why a figure is NaN.

        Examples
        --------
        >>> advice = open_study("demo").advice("street")
        >>> advice["classes"].sort_values("recall").head(3)
        """
        with self._reading() as study:
            return advice(study, domain)

    def ranking(
        self, target: str | None = None, *, by: str = "cas", **setting: Any
    ) -> pd.DataFrame:
        """The rows of `cas rank`: one a model, the best first within each pool.

        Parameters
        ----------
        target : str, optional
            Only the folds that hold this domain out.
        by : str, default "cas"
            The score to order by.
        **setting
            `k`, `epsilon`, `kernel` and `effect`. The column `cas` stays the paper's score: another
            `effect` adds a column of its own, and orders by it.

        Returns
        -------
        pandas.DataFrame
            `is_model_to_take` marks one model, and `reason` says why a number is NaN.

        Examples
        --------
        >>> open_study("demo").ranking("street", k=20)[["learner", "cas", "target_accuracy"]]
        """
        with self._reading() as study:
            pools, chosen = study.pools, study.setting(**setting)
            if target is not None:
                target = study.fold(target).name
                pools = [p for f in study.folds if target in (f.name, f.target) for p in f.pools]
            by = SCORES.named(by)
            by = cas_name(chosen.effect) if by == "cas" else by
            rows = standings(pools, chosen.replace(effect="logit"), by)
            return with_damage(with_copies(starred(rows, study, target), study), study)

    def ranking_figure(self, target: str | None = None, **setting: Any) -> "go.Figure":
        """Bars of CAS for the largest pool of a fold.

        Parameters
        ----------
        target : str, optional
            The fold's held-out domain. By default, the first fold.
        **setting
            `k`, `epsilon`, `kernel` and `effect`.

        Returns
        -------
        plotly.graph_objects.Figure

        Examples
        --------
        >>> figure = open_study("demo").ranking_figure("street")
        """
        from cas_core.figures.ranking import ranking_bars

        with self._reading() as study:
            pool = study.fold(target or next((fold.name for fold in study.folds), "none")).pools[0]
            rows = ranking([pool], study.setting(**setting))
            labels = rows["learner"].map(learner_labels(pool.learners))
            return ranking_bars(rows.assign(label=labels), most=len(rows))

    def backtest(
        self, within: str | None = None, *, scores: str | Path | None = None, **setting: Any
    ) -> pd.DataFrame:
        """The rows of `cas backtest`: how well each score predicts held-out accuracy.

        Parameters
        ----------
        within : {"backbone", "objective"}, optional
            Compare only the models that share it.
        scores : str or Path, optional
            A CSV file with the column `learner`, and a column for each further score.
        **setting
            `k`, `epsilon` and `kernel`.

        Returns
        -------
        pandas.DataFrame
            A row a `score` and `pool`, with `spearman`, its interval, and the `regret` of the
            score's first choice. `needs_target` marks the scores that see held-out images.

        Examples
        --------
        >>> open_study("demo").backtest().groupby("score")["spearman"].mean()
        """
        part: Any = within and choose("grouping", within, get_args(Within))
        with self._reading() as study:
            given, ignored = read_scores(study, Path(scores).expanduser()) if scores else (None, [])
            if ignored:
                warnings.warn(f"These columns hold no score: {', '.join(ignored)}.", stacklevel=2)
            return backtest(study.pools, study.setting(**setting), part, given)
