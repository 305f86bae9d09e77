"""The tables of `pool.py`, from its result file. Accuracies and regrets are in points."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from cas_core.metrics import cluster_interval
from cas_core.ranking.backtest import regret
from experiments.folds import DIGITS

BASELINE = "source_accuracy"
_WEAK = 0.1  # this far below its backbone's best on the sources
_FEWEST = 4  # models, for a ρ


def tables(rows: pd.DataFrame, scores: tuple[str, ...]) -> Iterator[tuple[str, pd.DataFrame]]:
    digits = rows["target"].isin(DIGITS)
    pacs = rows[~digits]
    yield "Models", pacs.groupby(["backbone", "target"]).size().unstack()
    yield "PACS", by_score(pacs, scores)
    best = pacs.groupby(["target", "backbone"])[BASELINE].transform("max")
    yield "Without weak models", by_score(pacs[pacs[BASELINE] > best - _WEAK], scores)
    yield "95 % intervals that resample backbones", intervals(pacs, scores)
    yield "What a score adds to source accuracy", additions(pacs, scores)
    yield "By backbone", pacs.groupby("backbone")[["accuracy", *scores]].mean()
    yield "Digits", by_score(rows[digits], scores)


def rho(rows: pd.DataFrame, score: str, *by: str) -> pd.Series:
    enough = rows.groupby(list(by)).filter(lambda x: len(x) >= _FEWEST)
    return enough.groupby(list(by)).apply(lambda x: x[score].corr(x["accuracy"], "spearman"))


def by_score(rows: pd.DataFrame, scores: tuple[str, ...]) -> pd.DataFrame:
    def judged(score: str) -> dict[str, float]:
        folds = rho(rows, score, "target")
        regrets = [regret(x[score], x["accuracy"]) for _, x in rows.groupby("target")]
        return dict(folds) | {
            "mean": folds.mean(),
            "within a backbone": rho(rows, score, "target", "backbone").mean(),
            "regret": 100 * np.mean(regrets),
        }

    return pd.DataFrame({score: judged(score) for score in scores}).T


def intervals(rows: pd.DataFrame, scores: tuple[str, ...]) -> pd.DataFrame:
    def interval(fold: pd.DataFrame, score: str) -> str:
        low, high = cluster_interval(fold[score], fold["accuracy"], fold["backbone"])
        return f"{low:.2f} to {high:.2f}"

    folds = rows.groupby("target")
    return pd.DataFrame({name: {x: interval(fold, x) for x in scores} for name, fold in folds})


def additions(rows: pd.DataFrame, scores: tuple[str, ...]) -> pd.DataFrame:
    """Means over folds, then a 95 % t-interval over the backbones."""

    def partial(part: pd.DataFrame, score: str) -> float:
        r = part[[score, "accuracy", BASELINE]].corr("spearman").to_numpy()
        return (r[0, 1] - r[0, 2] * r[1, 2]) / np.sqrt((1 - r[0, 2] ** 2) * (1 - r[1, 2] ** 2))

    def judged(score: str) -> dict[str, float]:
        cells = (rho(rows, name, "backbone", "target") for name in (score, BASELINE))
        lead = np.subtract(*cells).groupby("backbone").mean()
        return {
            "partial ρ": np.mean([partial(fold, score) for _, fold in rows.groupby("target")]),
            "lead within a backbone": lead.mean(),
            "±": stats.t.ppf(0.975, len(lead) - 1) * lead.sem(),
        }

    return pd.DataFrame({score: judged(score) for score in scores if score != BASELINE}).T
