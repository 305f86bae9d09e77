"""CIRL against ERM over three seeds, with each domain held out in turn.

    python experiments/cirl.py PACS_FOLDER --study cirl-pacs
    python experiments/cirl.py cache/data/digits --study cirl-digits --ablation --backbone convnet

Other flags go to `cas run`. It resumes where it stopped, and prints held-out accuracy in points.
"""

import argparse
import sys

import pandas as pd

from cas_core.cli.main import main as cas
from cas_core.spec.learner import CIRL_MODULES
from cas_core.store.workspace import Workspace
from cas_core.study.learner import Learner
from cas_core.study.reader import read_study

SEEDS = (0, 1, 2)


def train(data: str, study: str, ablation: bool, flags: list[str]) -> None:
    pools = [["--objective", "erm", "--objective", "cirl"]]
    if ablation:
        pools += [["--objective", "cirl", "--cirl", f"{module}=false"] for module in CIRL_MODULES]
    for seed in SEEDS:
        for pool in pools:
            common = ["--study", study, "--target", "all", "--no-circuits", "--seed", str(seed)]
            if status := cas(["run", data, *common, *pool, *flags]):
                sys.exit(status)


def method_of(learner: Learner) -> str:
    off = [f"without {module}" for module in learner.spec.cirl.switched_off]
    return " ".join([learner.spec.objective.upper(), *off])


def table(study: str) -> pd.DataFrame:
    """Mean ± sample deviation over seeds; the last column is of each seed's mean over folds."""
    rows = pd.DataFrame(
        [
            (method_of(learner), learner.spec.seed, learner.target, learner.target_accuracy())
            for learner in read_study(Workspace.find(), study).learners
        ],
        columns=["method", "seed", "target", "accuracy"],
    )
    points = 100 * rows.pivot(index=["method", "seed"], columns="target", values="accuracy")
    seeds = points.assign(mean=points.mean(axis=1)).groupby("method")
    return seeds.mean().map("{:.1f}".format) + seeds.std().map(" ± {:.1f}".format)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--study", required=True)
    parser.add_argument("--ablation", action="store_true", help="also leave out each module")
    arguments, rest = parser.parse_known_args()
    train(arguments.data, arguments.study, arguments.ablation, rest)
    print(table(arguments.study).to_string())
