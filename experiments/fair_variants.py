"""The variants that `cas_fair` was chosen from, on the design folds of `pool.py`'s study.

python -m experiments.fair_variants --score   # after `experiments.pool`, in its workspace
python -m experiments.fair_variants           # prints each variant's ρ
"""

import argparse
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd

from cas_core.circuits.similarity import alignment
from cas_core.errors import Undefined
from cas_core.settings.names import EFFECTS, Effect
from cas_core.study import memo
from cas_core.study.effects import mean_effects
from cas_core.study.learner import Learner
from cas_core.study.measurements import read_table
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from experiments import side_by_side
from experiments.folds import DESIGN_FOLDS, DIGITS
from experiments.pool import STUDY, VARIED, is_for_design
from experiments.pool import TABLE as POOL
from experiments.pool_tables import rho
from experiments.side_by_side import RESULTS, Row

TABLE = RESULTS / "fair_variants.csv"
CASE = ["target", "backbone", *VARIED]
SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
LAYERS = ("all", "neurons", "last")
VARIANTS = tuple(product(EFFECTS, SHARES, LAYERS, (False, True)))


def circuits(learner: Learner, domain: str, effect: Effect, share: float) -> list[np.ndarray]:
    table = memo.read(learner.find("screen", domain, effect), read_table)
    cut = []
    for mean in mean_effects(table):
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


def judged(table: pd.DataFrame, score: str) -> dict[str, float]:
    folds, within = rho(table, score, "target"), rho(table, score, "target", "backbone")
    return {
        **{fold: folds.get(fold) for fold in DESIGN_FOLDS},
        "within_backbone": within.drop(list(DIGITS), errors="ignore").mean(),
        "digits": folds.reindex(DIGITS).mean(),
    }


def row_of(learner: Learner) -> Row:
    spec = learner.spec
    case = {"target": learner.target, "backbone": spec.backbone, "objective": spec.objective}
    case |= {name: getattr(spec.recipe, name) for name in VARIED[1:]}
    return case | {" ".join(map(str, x)): round(variant(learner, *x), 4) for x in VARIANTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--score", action="store_true", help="add this workspace's models")
    pool = side_by_side.read_table(POOL)
    tables = [side_by_side.read_table(TABLE)] if TABLE.exists() else []
    if parser.parse_args().score:
        rows = []
        for learner in read_study(Workspace.find(), STUDY).learners:
            if is_for_design(learner.target, learner.spec.backbone):
                with suppress(Undefined):  # still to be measured
                    rows.append(row_of(learner))
        tables = [pd.concat([*tables, pd.DataFrame(rows)]).drop_duplicates(CASE)]
        tables[0].to_csv(TABLE, index=False)
    models = pool.merge(tables[0])
    names = ["source_accuracy", *tables[0].columns.drop(CASE)]
    found = {name: judged(models, name) for name in names}
    print(pd.DataFrame(found).T.round(2).to_string())


if __name__ == "__main__":
    main()
