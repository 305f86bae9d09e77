"""The restore test on PACS, for each model's class that falls most.

    python -m experiments.restoring PACS_FOLDER

It shares its models with `experiments.estimates`, writes `results/restoring.csv` and prints its
table. With no folder it only prints. The method was chosen with sketch and art held out.
"""

import argparse
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from cas_core.circuits.explanation import Explanation, explanation, explanation_by, worst_class
from cas_core.errors import Undefined
from cas_core.estimates.class_report import estimate
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace
from experiments.estimates import PACS, pacs_request
from experiments.pacs import carry_out

RESULT = Path(__file__).with_name("results") / "restoring.csv"


def row(study: StudyReader, learner: Learner) -> dict[str, object]:
    domain = learner.held_out
    found = explanation(study, learner, domain, worst_class(study, learner, domain))
    figures = {
        "backbone": learner.spec.backbone,
        "domain": domain,
        "class": found.name,
        "verdict": found.verdict,
        "units": found.count,
        "source_recall": found.source_recall,
        "recall": found.before["recall"],
        "restored_recall": found.after["recall"],
        "brought_back": found.brought_back(),
        "by_random": found.brought_back("random_recall"),
        "false_before": found.before["false_positive_rate"],
        "false_after": found.after["false_positive_rate"],
        "false_by_bias": false_positives_by_bias(found),
    }
    with suppress(Undefined):
        if not (blind := estimate(study, learner, domain)).reason:
            guessed = explanation_by(study, blind, found.cls)
            figures["estimated_recall"] = guessed.before["recall"]
            figures["estimated_restored_recall"] = guessed.after["recall"]
            figures["same_units"] = found.units["unit"].isin(guessed.units["unit"]).mean()
    return figures


def false_positives_by_bias(found: Explanation) -> float:
    """Once the class's own logit is raised just enough for the restored recall."""
    known = found.learner.predictions(found.domain)
    lacking = np.delete(known.logits, found.cls, 1).max(axis=1) - known.logits[:, found.cls]
    own = known.labels == found.cls
    bias = np.quantile(lacking[own], found.after["recall"], method="inverted_cdf")
    return float(np.mean(lacking[~own] <= bias))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", nargs="?", type=Path)
    if pacs := parser.parse_args().pacs:
        carry_out(Workspace.find(), [pacs_request(pacs)], None)
        study = read_study(Workspace.find(), PACS)
        rows = pd.DataFrame(row(study, each) for each in study.learners if not each.record.repaired)
        rows.sort_values(["backbone", "domain"]).to_csv(RESULT, index=False, float_format="%.3f")
    rows = pd.read_csv(RESULT)
    falls = rows[rows["verdict"] != "no fall"]
    falls = falls.assign(brought_back=falls["brought_back"].clip(upper=1))  # more is no better
    means = falls.groupby("backbone").mean(numeric_only=True)
    means.loc["all"] = falls.mean(numeric_only=True)
    print(rows.round(2).to_string(index=False), means.round(2).to_string(), sep="\n\n")
