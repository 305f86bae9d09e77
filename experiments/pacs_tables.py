"""The tables of `pacs.py`, from whatever its runs have finished. Accuracies are in points."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from cas_core.circuits.kernels import treelet
from cas_core.circuits.kernels.matching import all_pairs
from cas_core.circuits.similarity import alignment, circuits_of, source_alignment
from cas_core.ranking.backtest import regret
from cas_core.ranking.scores import SCORES, Scoring, scored
from cas_core.ranking.variants import neuron_cas
from cas_core.settings.measurements import Setting
from cas_core.settings.models import Recipe
from cas_core.study.domains import measured
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace
from experiments.pacs_runs import CAUSES, CONTROLS, ONE_FOLD, TARGETS
from experiments.signals import signal_backtest

Table = tuple[str, pd.DataFrame]
DEFAULT = Setting()
UNWEIGHTED = "cas, unweighted"
SETTINGS = {
    "K=5": {"k": 5},
    "K=164": {"k": 164},
    "ε=1e-2": {"epsilon": 1e-2},
    "ε=1e-6": {"epsilon": 1e-6},
}


def tables(workspace: Workspace, name: str) -> Iterator[Table]:
    pools = {fold.name: fold.pools[0].learners for fold in read_study(workspace, name).folds}
    pools = {target: pools[target] for target in TARGETS if target in pools}
    yield "Scores", by_score(pools)
    resnets = {t: [x for x in p if x.spec.backbone.startswith("resnet")] for t, p in pools.items()}
    yield "Scores among ResNets", by_score(resnets)
    yield "By backbone", by_backbone(pools)
    yield "Accuracy", accuracies(pools)
    signals = signal_backtest((x for pool in pools.values() for x in pool), DEFAULT)
    signals = signals.pivot(index="signal", columns="target", values="spearman")
    yield "Classes", signals.assign(mean=signals.mean(axis=1))
    if workspace.study(name + ONE_FOLD).exists():
        yield from on_one_fold(
            read_study(workspace, name + ONE_FOLD), pools[TARGETS[0]][0].spec.recipe
        )
    if workspace.study(name + CONTROLS).exists():
        yield "Controls ranked last", controls(pools, read_study(workspace, name + CONTROLS))


def by_score(pools: dict[str, Sequence[Learner]]) -> pd.DataFrame:
    """ρ by fold, then means over the folds that have the score."""
    rows = {}
    for name in (*SCORES, UNWEIGHTED):
        folds = pd.DataFrame(
            {target: judged(pool, _values(pool, target, name)) for target, pool in pools.items()}
        )
        rows[name] = pd.concat([folds.loc["ρ"], folds.mean(axis=1)])
    return pd.DataFrame(rows).T.dropna(how="all")


def _values(pool: Sequence[Learner], target: str, name: str) -> pd.Series:
    if name == UNWEIGHTED:
        return measured(pool, unweighted_cas)["value"]
    return scored(Scoring(pool, DEFAULT, target), name)["value"]


def by_backbone(pools: dict[str, Sequence[Learner]]) -> pd.DataFrame:
    rows = [
        {"backbone": x.spec.backbone, "held-out accuracy": 100 * x.target_accuracy()}
        | source_alignment(x, DEFAULT)._asdict()
        | {"cas_neurons": neuron_cas(x, DEFAULT)}
        for pool in pools.values()
        for x in pool
    ]
    return pd.DataFrame(rows).groupby("backbone").mean()


def judged(learners: Sequence[Learner], values: pd.Series) -> pd.Series:
    table = pd.DataFrame(
        {
            "value": values,
            "accuracy": 100 * measured(learners, Learner.target_accuracy)["value"],
            "backbone": pd.Series({x.id: x.spec.backbone for x in learners}),
        }
    ).dropna()
    if len(table) < 3:
        return pd.Series(np.nan, ["ρ", "ρ within a backbone", "regret"])

    def rho(part: pd.DataFrame) -> float:
        return part["value"].corr(part["accuracy"], "spearman")

    return pd.Series(
        {
            "ρ": rho(table),
            "ρ within a backbone": np.nanmean([rho(x) for _, x in table.groupby("backbone")]),
            "regret": regret(table["value"].to_numpy(), table["accuracy"].to_numpy()),
        }
    )


def accuracies(pools: dict[str, Sequence[Learner]]) -> pd.DataFrame:
    rows = [
        (x.spec.backbone, x.spec.objective, target, 100 * accuracy)
        for target, pool in pools.items()
        for x, accuracy in zip(pool, measured(pool, Learner.target_accuracy)["value"], strict=True)
    ]
    table = pd.DataFrame(rows, columns=["backbone", "objective", "target", "accuracy"])
    return table.pivot(index=["backbone", "objective"], columns="target", values="accuracy")


def on_one_fold(study: StudyReader, plain: Recipe) -> Iterator[Table]:
    """Each pool differs from the plain one in a single thing."""

    def pool(ratio: int = 4, **changes: object) -> list[Learner]:
        wanted = ratio, plain.replace(cpu_precision="float32", **changes)
        return [x for x in study.learners if (x.spec.ratio, x.spec.recipe) == wanted]

    columns = {"default": _summary(pool())}
    columns |= {
        n: _summary(pool(), partial(_cas, setting=DEFAULT.replace(**c)))
        for n, c in SETTINGS.items()
    }
    columns |= {f"r={ratio}": _summary(pool(ratio)) for ratio in (1, 16)}
    yield "Scores on one fold", by_score({TARGETS[0]: pool()})
    yield "Settings", pd.DataFrame(columns)
    rows = {"None": columns["default"], "Unweighted kernel": _summary(pool(), unweighted_cas)}
    rows |= {name: _summary(pool(**change)) for name, change in CAUSES.items()}
    yield "Causes", pd.DataFrame(rows).T


def controls(pools: dict[str, Sequence[Learner]], study: StudyReader) -> pd.DataFrame:
    """How often a model trained on shuffled labels scores below its whole fold."""
    rows = []
    for name in ("recommended", "source_accuracy", "cas", "cka"):
        for target, pool in pools.items():
            shuffled = [x for x in study.learners if x.target == target]
            real, control = (scored(Scoring(x, DEFAULT, target), name) for x in (pool, shuffled))
            lowest = real["value"].min()
            rows += [(name, value, value < lowest) for value in control["value"].dropna()]
    table = pd.DataFrame(rows, columns=["score", "value", "last"]).groupby("score", sort=False)
    return table.agg(last=("last", "sum"), of=("last", "size"), mean=("value", "mean"))


def unweighted_cas(learner: Learner) -> float:
    size = len(learner.classes)
    circuits = ([circuits_of(learner, d, DEFAULT) for d in pair] for pair in learner.source_pairs)
    matrices = (treelet.similarity(*two, all_pairs(size, size), weighted=False) for two in circuits)
    return float(np.mean([alignment(matrix.reshape(size, size)).cas for matrix in matrices]))


def _cas(learner: Learner, setting: Setting = DEFAULT) -> float:
    return source_alignment(learner, setting).cas


def _summary(learners: Iterable[Learner], cas: Callable[[Learner], float] = _cas) -> pd.Series:
    learners = list(learners)
    scores, source, target = (
        measured(learners, measure)["value"].astype(float)
        for measure in (cas, Learner.source_accuracy, Learner.target_accuracy)
    )
    return pd.Series(
        {
            "learners": scores.count(),
            "mean CAS": scores.mean(),
            "held-out accuracy": 100 * target.mean(),
            "ρ of CAS": scores.corr(target, "spearman"),
            "ρ of source accuracy": source.corr(target, "spearman"),
        }
    )
