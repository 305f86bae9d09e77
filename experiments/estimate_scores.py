"""The figures of `estimates.py`: for one set of images, and then over all of them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from cas_core.estimates.repair import Declined, repaired_head
from cas_core.estimates.second_opinion import (
    ModelFeatures,
    SecondOpinion,
    estimate_interval,
    objection_to_estimate,
)
from cas_core.metrics import accuracy, confusion, softmax
from cas_core.ranking.baselines import atc

DESIGNED_ON = ("sketch", "art_painting")
LABELS_A_CLASS = 5
Labels = NDArray[np.int64]


def scores(panel: list[ModelFeatures], labels: Labels) -> Iterator[dict[str, float]]:
    """One row for each model of the panel. Accuracies are in points."""
    second = SecondOpinion(panel)
    shares = second.probabilities([view.target for view in panel])
    if (labels < 0).all():
        yield from [{"refused": is_refused(panel, second)}] * len(panel)
        return
    classes, present = shares.shape[1], np.unique(labels)
    for view, gains in zip(panel, _gains(panel, labels), strict=True):
        logits, source_logits = view.logits(view.target), view.logits(view.source)
        named, confidence = logits.argmax(axis=1), softmax(view.scale * logits).max(axis=1)
        true, estimated, at_source = (
            accuracy(counts)
            for counts in (
                confusion(labels, named, classes),
                shares.T @ np.eye(classes)[named],
                confusion(view.labels, source_logits.argmax(axis=1), classes),
            )
        )
        right = named == labels
        low, high = estimate_interval(estimated.accuracy, len(labels), second.trust)
        yield {
            "refused": is_refused(panel, second),
            "rho": spearmanr(true.recall[present], estimated.recall[present])[0],
            "rho_source": spearmanr(true.recall[present], at_source.recall[present])[0],
            "accuracy": 100 * true.accuracy,
            "estimate": 100 * estimated.accuracy,
            "confidence": 100 * confidence.mean(),
            "atc": 100 * atc(source_logits, view.labels, logits),
            "source": 100 * at_source.accuracy,
            "low": 100 * low,
            "high": 100 * high,
            "auroc": roc_auc_score(right, shares[np.arange(len(named)), named]),
            "auroc_confidence": roc_auc_score(right, confidence),
        } | gains


def is_refused(panel: list[ModelFeatures], second: SecondOpinion) -> int:
    return int(bool(objection_to_estimate(len(panel[0].target), len(panel[0].bias), second.trust)))


def _gains(panel: list[ModelFeatures], labels: Labels) -> Iterator[dict[str, float]]:
    """Each repair is fitted to two thirds of the images, and measured on the rest."""
    unseen = np.arange(len(labels)) % 3 == 0
    fitted = [replace(view, target=view.target[~unseen]) for view in panel]
    none, few = np.full((2, (~unseen).sum()), -1)
    offered = SecondOpinion(fitted).worth_labelling(LABELS_A_CLASS * len(panel[0].bias))
    few[offered] = labels[~unseen][offered]
    for whole, view in zip(panel, fitted, strict=True):
        features = whole.target[unseen]
        logits = {"before": view.logits(features)}
        logits["gain_recentred"] = logits["before"] + view.recentring
        for name, given in (("gain", none), ("gain_labels", few)):
            with suppress(Declined):
                weight, bias = repaired_head(view, fitted, given)
                logits[name] = features @ weight.T + bias
        points = {name: 100 * np.mean(z.argmax(1) == labels[unseen]) for name, z in logits.items()}
        before = points.pop("before")
        declined = {"gain": 0.0, "gain_labels": 0.0, "declined": int("gain" not in points)}
        yield declined | {name: after - before for name, after in points.items()}


def tables(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    aliens = rows[rows["accuracy"].isna()].groupby(["data", "scenario", "panel"])
    yield "Images of no class", aliens["refused"].agg(["sum", "count"])
    rows = rows.dropna(subset="accuracy")
    rows = rows.assign(
        error=(rows["estimate"] - rows["accuracy"]).abs(),
        error_confidence=(rows["confidence"] - rows["accuracy"]).abs(),
        covered=rows["accuracy"].between(rows["low"], rows["high"]),
        half_width=(rows["high"] - rows["low"]) / 2,
        designed_on=rows["domain"].isin(DESIGNED_ON),
    )
    estimates = ["rho", "rho_source", "error", "error_confidence", "covered", "half_width"]
    estimates += ["auroc", "auroc_confidence", "refused"]
    repairs = ["gain", "gain_labels", "gain_recentred", "declined"]
    groups = rows.groupby(["data", "panel", "scenario"])
    yield "Estimates", groups[estimates].mean()
    yield "Repairs", groups[repairs].mean().assign(worst=groups["gain"].min())
    whole = rows[rows["scenario"] == "as it is"]
    pacs = whole[whole["data"] == "PACS"].groupby(["panel", "designed_on"])
    yield "PACS, by whether the method was designed on the fold", pacs[estimates + repairs].mean()
    pools = whole[whole["panel"] == "three"].groupby(["data", "domain"])
    regrets = {
        by: pools["accuracy"].max() - rows["accuracy"].loc[pools[by].idxmax()].to_numpy()
        for by in ("estimate", "atc", "source")
    }
    yield "Regret of the model to take", pd.DataFrame(regrets)
