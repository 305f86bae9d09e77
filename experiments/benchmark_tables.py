"""Prints the tables of docs/results.md from the rows of `experiments.benchmark`.

python -m experiments.benchmark_tables [RESULTS.csv]
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from cas_core.estimates import judge
from experiments.benchmark import RESULTS

_BASELINES = {"bare": "references' bare answers", "confidence": "mean confidence", "atc": "ATC"}
_ANSWERED, _COVERED = 0.75, 0.9  # what the constants are fitted to reach


def estimate_figures(rows: pd.DataFrame) -> pd.Series:
    """Return how often there is an estimate, and how good it and the baselines are there."""
    answered = rows.dropna(subset="estimate")
    figures = {
        "answers": len(answered) / len(rows),
        "error": (answered["estimate"] - answered["true"]).abs().mean(),
        "covers": answered["true"].between(answered["low"], answered["high"]).mean(),
        "half-width": (answered["high"] - answered["low"]).mean() / 2,
    }
    for column, name in _BASELINES.items():
        figures[name] = (answered[column] - answered["true"]).abs().mean()
    return 100 * pd.Series(figures)


def repair_figures(rows: pd.DataFrame) -> pd.Series:
    """Return the true gains of repairs, in which a declined one counts as 0."""
    made = rows.dropna(subset="source_gain")
    figures = {
        "made": len(made) / len(rows),
        "mean gain": rows["gain"].mean(),
        "worst gain": rows["gain"].min(),
        "worst on all classes": made["domain_gain"].min(),
        "worst on the sources": made["source_gain"].min(),
        "gain is above the range's low end": (made["gain"] >= made["gain_low"]).mean(),
    }
    return 100 * pd.Series(figures)


def with_constants(rows: pd.DataFrame, limit: float, below: float, above: float) -> pd.DataFrame:
    """Return the rows as they would be with another limit of disagreement and other reaches."""
    share, doubt = rows["judged"], rows["disagreement"]
    low, high = judge.share_interval(share, rows["images"], 0)
    can_tell = (doubt <= limit) & (rows["median_vote"] >= judge.LEAST_VOTE)
    return rows.assign(
        estimate=share.where(can_tell & (rows["images"] >= judge.FEWEST_IMAGES)),
        low=(low - below * doubt * share).clip(lower=0),
        high=(high + above * doubt * (1 - share)).clip(upper=1),
    )


def left_out(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each data set's rows, under constants that were fitted to the other sets alone.

    The limit answers three cases in four, and the reaches are the shortest that cover nine in ten
    for every kind of model.
    """
    parts = []
    for name, tested in rows.groupby("set"):
        others = rows[rows["set"] != name]
        limit = others["disagreement"].quantile(_ANSWERED)
        for below, above in sorted(product(np.arange(0, 2.1, 0.1), repeat=2), key=sum):
            fitted = with_constants(others, limit, below, above).dropna(subset="estimate")
            covered = fitted["true"].between(fitted["low"], fitted["high"])
            if covered.groupby(fitted["model"]).mean().min() >= _COVERED:
                break
        print(f"Without {name}: limit {limit:.2f}, reaches {below:.1f} and {above:.1f}")
        parts.append(with_constants(tested, limit, below, above))
    return pd.concat(parts)


def main() -> None:
    """Print every table."""
    everything = pd.read_csv(Path(sys.argv[1]) if sys.argv[1:] else RESULTS)
    rows = everything[everything["case"] != "no shift"]
    unlabelled = rows[rows["model"] != "resnet with labels"]
    unshifted, refitted = everything.drop(rows.index), left_out(unlabelled)
    resnet, refitted_resnet = (each[each["model"] == "resnet"] for each in (rows, refitted))
    repairs = everything[everything["model"].str.startswith("resnet")]
    repairs = repairs.assign(shifted=repairs["case"] != "no shift")

    def estimates(some: pd.DataFrame, *by: str) -> pd.DataFrame:
        return some.groupby(list(by)).apply(estimate_figures)

    tables = {
        "Estimates": estimates(rows, "model"),
        "Estimates, with no shift": estimates(unshifted, "model"),
        "The ResNet by set": estimates(resnet, "set"),
        "The ResNet by case": estimates(resnet, "case"),
        "Coverage by set": estimates(rows, "set", "model")["covers"].unstack(),
        "With each set left out": estimates(refitted, "model"),
        "The ResNet on each set that was left out": estimates(refitted_resnet, "set"),
        "Repairs": repairs.groupby(["shifted", "model"]).apply(repair_figures),
        "Repairs by set": repairs.query("shifted").groupby(["model", "set"]).apply(repair_figures),
    }
    for title, table in tables.items():
        print(f"\n{title}\n{table.round(1).to_string()}")
    answered, absent = resnet.dropna(subset="estimate"), resnet[resnet["case"] == "absent"]
    print(f"\nFolders where an absent class fails: {(absent['absent_fails'] > 0).mean():.1%}")
    print(f"Weak classes that fail: {answered['weak_fails'].sum() / answered['weak'].sum():.1%}")
    unknown = answered[answered["case"] == "unknown"]
    print(f"Unknown images found: {unknown['unknown_found'].mean():.1%}")
    print(f"False alarms: {answered['false_alarms'].mean():.1%}")


if __name__ == "__main__":
    main()
