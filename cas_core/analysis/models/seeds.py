"""A ranking with the models that differ only in their seed taken together."""

from collections.abc import Iterable

import pandas as pd

from cas_core.study.learner import Learner
from cas_core.study.twins import twin_key

AVERAGED = ("cas", "source_accuracy", "target_accuracy")
_KEPT = ["learner", "pool", "target", "backbone", "objective", "regularizer", "ratio"]


def over_seeds(ranking: pd.DataFrame, learners: Iterable[Learner]) -> pd.DataFrame:
    """One row for each way of training in a pool, best mean CAS first.

    `learner` is the one with the lowest seed. Only trained models count as `seeds`. Each number
    is a mean, and has its sample deviation in `<name>_deviation`: NaN for a single seed.
    """
    recipes = {learner.id: twin_key(learner, "seed") for learner in learners}
    trained = ranking[ranking["status"] == "trained"].sort_values("seed", kind="stable")
    groups = trained.groupby([trained["pool"], trained["learner"].map(recipes)])
    table = groups[_KEPT].first().assign(seeds=groups.size())
    for name in AVERAGED:
        table[name], table[f"{name}_deviation"] = groups[name].mean(), groups[name].std()
    table = table.reset_index(drop=True)
    order = table["pool"].map(list(ranking["pool"].unique()).index)
    table = table.assign(order=order).sort_values(["order", "cas"], ascending=[True, False])
    return table.drop(columns="order").reset_index(drop=True)


def with_deviation(table: pd.DataFrame, name: str, form: str = ".3f") -> list[str | None]:
    """A column of `over_seeds` as text, such as `0.412 ± 0.013`."""
    return [
        " ± ".join(format(number, form) for number in pair if pd.notna(number)) or None
        for pair in zip(table[name], table[f"{name}_deviation"], strict=True)
    ]
