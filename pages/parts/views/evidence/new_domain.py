"""A domain that arrives after training: what the learners make of it, with or without labels."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.analysis.classes.assessment import SHOWN_SCORES, Assessment
from cas_core.analysis.models.scores import SCORES
from cas_core.errors import CasError
from cas_core.jobs.planning.assess import check_assessment
from cas_core.report.markup import counted, listed, markup, message
from cas_core.spec.requests.assessing import AssessRequest
from pages.parts.shell.access import read_only
from pages.parts.shell.activity import offer
from pages.parts.shell.example import numbers_only
from pages.parts.shell.frame import section
from pages.parts.shell.links import in_url
from pages.parts.shell.selection import Selection
from pages.parts.widgets.tables import number, percent, table
from pages.parts.widgets.text import finding, heading, note, warning


def assessment(chosen: Selection, headline: DeltaGenerator) -> None:
    names = list(chosen.study.assessed)
    if chosen.study.is_abridged:
        numbers_only(chosen, "Evidence")
    elif not read_only():
        _form(chosen)
    if not names:
        with headline:
            finding("No new [[domain]] has been assessed yet.")
            note("It needs no labels, and no learner is retrained: <code>cas assess</code>.")
        return
    name = asked if (asked := st.query_params.get("new")) in names else names[-1]
    st.selectbox("New domain", names, **in_url(chosen, "new", name))
    _findings(chosen, Assessment(chosen.study, str(name), chosen.setting), headline)


def _form(chosen: Selection) -> None:
    row = st.container(horizontal=True, vertical_alignment="bottom")
    folder = row.text_input("A folder of new images", placeholder="/path/to/images").strip()
    name = row.text_input("Name", placeholder="The folder's", width=200).strip()
    if not folder:
        return
    try:
        request = AssessRequest(study=chosen.study.name, folder=folder, name=name or None)
        check_assessment(chosen.study, request)
    except CasError as error:
        warning("{}", message(str(error)))
    else:
        with row:
            offer(chosen.workspace, [request], "Assess it")


def _findings(chosen: Selection, found: Assessment, headline: DeltaGenerator) -> None:
    learner, label = chosen.learner, chosen.labels[chosen.learner.id]
    predictions = found.predictions(learner)
    scores = found.scores(chosen.fold).assign(label=lambda t: t["learner"].map(chosen.labels))
    own = scores.set_index("learner").loc[learner.id]
    labelled = predictions["label"].notna().all()
    with headline:
        estimate = markup("is about {:.0%} accurate, going by its confidence (ATC)", own["atc"])
        finding(
            "On the {} of <b>{}</b>, {} {}.",
            counted(len(predictions), "image"),
            found.domain,
            label,
            markup("is {:.1%} accurate", own["accuracy"]) if labelled else estimate,
        )
    for caution in found.warnings(learner):
        warning("{}", caution)
    columns = {"label": "Learner"}
    columns |= {name: number(SCORES[name].label, form="%.3f") for name in SHOWN_SCORES}
    if labelled:
        columns["accuracy"] = percent("Accuracy")
        columns["balanced_accuracy"] = percent("Balanced accuracy", "balanced accuracy")
    table(scores, "assessment", columns)
    note("Every score but the first sees the new images. None sees their labels.")

    left, right = st.columns(2, gap="medium")
    with left, section():
        heading("[[drift|Drift]] by {}", "class" if labelled else "predicted class")
        drift = found.drift(learner)
        drifting = drift.loc[drift["drifting"], "class"]
        note("Clear of the [[noise]]: {}.", listed(drifting) or "none")
        columns = {"class": "Class", "images": "Images", "drift": number("Drift", "drift")}
        table(drift, "new-drift", columns | {"noise": number("Noise", "noise")})
    with right:
        heading("Predictions")
        note("One row an image.")
        columns = {"path": "Image", "predicted": "Predicted", "confidence": percent("Confidence")}
        table(predictions, "predictions", columns | ({"label": "Label"} if labelled else {}))
