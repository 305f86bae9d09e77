"""What `cas assess` prints."""

import pandas as pd

from cas_core.analysis.classes.assessment import Assessment
from cas_core.cli.options import (
    workspace,
)
from cas_core.cli.output import note, print_json, print_table
from cas_core.spec.requests.assessing import AssessRequest
from cas_core.study.reader import read_study


def show_assessment(request: AssessRequest, as_json: bool) -> None:
    study = read_study(workspace(), request.study)
    assessment = Assessment(study, request.domain, study.default_setting)
    learner = assessment.first_choice()
    scores = pd.concat(map(assessment.scores, study.folds))
    predictions = assessment.predictions(learner)
    drift = assessment.drift(learner) if learner.method else None
    warnings = assessment.warnings(learner)
    if as_json:
        found = {"scores": scores, "predictions": predictions, "drift": drift, "warnings": warnings}
        print_json({"domain": request.domain, "learner": learner.id, **found})
        return
    print_table(
        scores.drop(columns="reason").dropna(axis=1, how="all"), f"Scores on {request.domain}"
    )
    counts = predictions["predicted"].value_counts().reset_index(name="images")
    print_table(counts, f"\nPredictions of {learner.id}; --json lists them by image")
    if drift is not None:
        basis = "class" if predictions["label"].notna().all() else "predicted class"
        print_table(drift, f"\nIts drift from the sources, by {basis}")
    for warning in warnings:
        note(f"Warning: {warning}")
