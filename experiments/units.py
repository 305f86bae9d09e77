"""Whether drift in the backbone's units tracks class recall, beside adapter units and the sources.

    python -m experiments.units PACS_FOLDER

It resumes where it stopped, writes `results/units.csv` and prints its table. With no folder it only
prints that. The three signals at the last site were chosen with sketch and art held out, and that
of the mean features after seeing every fold.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics.pairwise import cosine_similarity

from cas_core.circuits.units import node_effects
from cas_core.metrics import Matrix, spearman
from cas_core.runs.examples import example_pool
from cas_core.settings.measurements import Setting
from cas_core.study.learner import Learner
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from experiments.pacs import carry_out
from experiments.signals import signal_backtest

RESULT = Path(__file__).with_name("results") / "units.csv"
STUDY = "units-pacs"


def measure(workspace: Workspace, pacs: Path) -> None:
    """The example's ERM models in float32, with no more units than K = 30 needs."""
    pool = example_pool(str(pacs), STUDY).replace(recipe={}, extraction={"k_max": 32})
    run = pool.replace(target="all", objective="erm", units="backbone")
    carry_out(workspace, [run], None)


def margin_effects(learner: Learner) -> dict[str, Matrix]:
    """The first-order `margin_mean` effects [c, d] of what the head reads, over every image."""
    found = {domain: learner.predictions(domain) for domain in learner.domains}
    features = {domain: learner.features(domain).of(found[domain].ids) for domain in found}
    usual = np.concatenate([features[source] for source in learner.fold.sources]).mean(axis=0)
    weight, effects = learner.features(learner.held_out).weight, {}
    for domain, each in found.items():
        own = np.eye(len(weight), dtype=bool)[each.labels]
        slopes = (own - softmax(np.where(own, -np.inf, each.logits), axis=1)) @ weight
        effects[domain] = own.T @ (slopes * (features[domain] - usual)) / own.sum(axis=0)[:, None]
    return effects


def last_site(view: Learner) -> Iterator[tuple[str, float]]:
    """With a and b a class's effects in a source and the held-out domain, over all channels.

    The cosine is a·b / |a||b|. The kept effect, a·b / a·a, also falls when all effects shrink.
    """
    logit = {
        domain: node_effects(view, domain, Setting(units="backbone")).effects[-1]
        for domain in view.domains
    }
    for name, effects, cosine in (
        ("last site: cosine", logit, True),
        ("last site: kept effect", logit, False),
        ("last site: kept margin effect, every image", margin_effects(view), False),
    ):
        a, b = np.stack([effects[x] for x in view.fold.sources]), effects[view.held_out]
        scale = np.linalg.norm(a, axis=-1) * np.linalg.norm(b if cosine else a, axis=-1)
        signal = ((a * b).sum(axis=-1) / scale).mean(axis=0)
        yield name, spearman(signal, held_out_recall(view)).rho


def held_out_recall(view: Learner) -> Matrix:
    """Return each class's recall in the held-out domain."""
    confusion = view.confusion(view.held_out)
    return confusion.diagonal() / confusion.sum(axis=1)


def mean_features(view: Learner) -> tuple[str, float]:
    """A class's mean feature in the held-out domain: its cosine with its own in the sources, less
    its mean cosine with the other classes'. It uses no effect, and so is no circuit."""

    def means(domain: str) -> Matrix:
        found = view.predictions(domain)
        return pd.DataFrame(view.features(domain).of(found.ids)).groupby(found.labels).mean().values

    cosines = cosine_similarity(sum(map(means, view.fold.sources)), means(view.held_out))
    signal = cosines.diagonal() - cosines.mean(axis=0)
    return "mean features, every image", spearman(signal, held_out_recall(view)).rho


def rows(workspace: Workspace) -> Iterator[dict[str, object]]:
    for learner in read_study(workspace, STUDY).learners:
        view, backbone, adapter = learner, Setting(units="backbone"), Setting()
        found = []
        for name, setting, signal in (
            ("source recall", backbone, "source_recall"),
            ("adapter drift between sources", adapter, "source_drift"),
            ("backbone drift between sources", backbone, "source_drift"),
            ("adapter drift", adapter, "target_drift"),
            ("backbone drift", backbone, "target_drift"),
        ):
            found.append((name, signal_backtest([learner], setting, [signal])["spearman"].item()))
        where = {"backbone": learner.spec.backbone, "target": learner.target}
        found += [*last_site(view), mean_features(view)]
        yield from (where | {"signal": x, "spearman": rho} for x, rho in found)


def table(result: pd.DataFrame) -> pd.DataFrame:
    parts = [
        result.pivot_table("spearman", "signal", by, sort=False) for by in ("target", "backbone")
    ]
    return pd.concat(parts, axis=1).assign(mean=result.groupby("signal")["spearman"].mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", nargs="?", type=Path)
    if pacs := parser.parse_args().pacs:
        measure(Workspace.find(), pacs)
        pd.DataFrame(rows(Workspace.find())).to_csv(RESULT, index=False, float_format="%.3f")
    print(table(pd.read_csv(RESULT)).round(2).to_string())
