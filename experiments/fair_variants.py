"""The variants that `cas_fair` was chosen from, on the design folds of `pool.py`'s study.

python -m experiments.fair_variants     # after `experiments.pool` has run in this workspace
"""

from itertools import product

import numpy as np
import pandas as pd

from cas_core.circuits.circuit import group_shares
from cas_core.metrics.alignment import alignment
from cas_core.spec.names import EFFECTS, Effect
from cas_core.store.measurements import read_table
from cas_core.store.workspace import Workspace
from cas_core.study import memo
from cas_core.study.learner import Learner
from cas_core.study.reader import read_study
from experiments.folds import DESIGN_FOLDS, DIGITS
from experiments.pool import DESIGN_BACKBONES, STUDY
from experiments.side_by_side import RESULTS

SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
LAYERS = ("all", "neurons", "last")


def circuits(learner: Learner, domain: str, effect: Effect, share: float) -> list[np.ndarray]:
    table = memo.read(learner.find("screen", domain, effect), read_table)
    cut = []
    for nodes in table.nodes:
        mean = np.einsum("gc,gcu->cu", group_shares(table), nodes)
        ranks = np.argsort(-abs(mean), axis=1, kind="stable").argsort(axis=1)
        kept = mean * (ranks < np.ceil(share * mean.shape[1]))
        cut.append(kept / np.linalg.norm(kept, axis=1, keepdims=True).clip(1e-30))
    return cut


def variant(learner: Learner, effect: Effect, share: float, layers: str, signed: bool) -> float:
    """A layer weighs as its width. Unless `signed`, opposed effects count 0, as in the kernels."""
    sources = learner.fold.sources
    found = memo.read(learner.find("screen", sources[0], effect), read_table).layers
    weights = np.array([x.width * (layers == "all" or x.kind != "head") for x in found], float)
    weights[:-1] *= layers != "last"
    cut = {domain: circuits(learner, domain, effect, share) for domain in sources}
    scores = []
    for first, second in learner.source_pairs:
        matches = (a[:, None] * b for a, b in zip(cut[first], cut[second], strict=True))
        by_layer = [(m if signed else m.clip(0)).sum(axis=2) for m in matches]
        scores.append(alignment(np.average(by_layer, axis=0, weights=weights)).cas)
    return float(np.mean(scores))


def judged(table: pd.DataFrame) -> dict[str, float]:
    def rho(*by: str) -> pd.Series:
        groups = table.groupby(list(by))
        return groups.apply(lambda x: x["value"].corr(x["accuracy"], "spearman"))

    folds, within = rho("target"), rho("target", "backbone")
    return {
        **{fold: folds[fold] for fold in DESIGN_FOLDS},
        "within_backbone": within[list(DESIGN_FOLDS)].mean(),
        "digits": folds[list(DIGITS)].mean(),
    }


def main() -> None:
    learners = [
        x
        for x in read_study(Workspace.find(), STUDY).learners
        if x.target in DESIGN_FOLDS + DIGITS and x.spec.backbone in DESIGN_BACKBONES
    ]
    facts = pd.DataFrame(
        [(x.target, x.spec.backbone, x.target_accuracy()) for x in learners],
        columns=["target", "backbone", "accuracy"],
    )
    rows = []
    for values in product(EFFECTS, SHARES, LAYERS, (False, True)):
        named = dict(zip(("effect", "share", "layers", "signed"), values, strict=True))
        rows.append(named | judged(facts.assign(value=[variant(x, *values) for x in learners])))
    table = pd.DataFrame(rows).round(3)
    table.to_csv(RESULTS / "fair_variants.csv", index=False)
    print(table.to_string())


if __name__ == "__main__":
    main()
