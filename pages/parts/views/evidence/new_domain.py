"""A domain that arrives after training: what the models make of it, with or without labels."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.analysis.classes.assessment import Assessment, shown_scores
from cas_core.analysis.classes.images import image_table
from cas_core.analysis.models.briefing import briefing_of
from cas_core.analysis.models.scores import SCORES
from cas_core.report import advice
from cas_core.report.markup import listed, message
from pages.parts.shell.access import read_only
from pages.parts.shell.example import numbers_only
from pages.parts.shell.frame import section
from pages.parts.shell.links import HOME, in_url, link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.new_folder import folder_form
from pages.parts.widgets.tables import number, percent, table
from pages.parts.widgets.text import finding, heading, note, warning


def assessment(chosen: Selection, headline: DeltaGenerator) -> None:
    names = list(chosen.study.assessed)
    if chosen.study.is_abridged:
        numbers_only(chosen, "Evidence")
    elif not read_only():
        folder_form(chosen)
    if not names:
        with headline:
            finding("No new [[domain]] has been assessed yet.")
            note("It needs no labels, and no model is retrained: <code>cas assess</code>.")
        return
    name = next(x for x in (st.query_params.get("new"), chosen.domain, names[-1]) if x in names)
    st.selectbox("New domain", names, **in_url(chosen, "new", name))
    _findings(chosen, Assessment(chosen.study, str(name), chosen.setting), headline)


def _findings(chosen: Selection, found: Assessment, headline: DeltaGenerator) -> None:
    learner = chosen.learner
    briefing = briefing_of(chosen.study, found.domain, named=learner)
    predictions = image_table(chosen.study, learner, found.domain)
    scores = found.scores(chosen.fold).assign(label=lambda t: t["learner"].map(chosen.labels))
    labelled = predictions["label"].notna().all()
    with headline:
        finding("{}", advice.verdict(briefing))
        note("{}", advice.sureness(briefing))
    link(chosen, HOME, "See the briefing for this domain", domain=found.domain, learner=None)
    for caution in briefing.warnings:
        warning("{}", message(caution))
    columns = {"label": "Model"}
    columns |= {name: number(SCORES[name].label, form="%.3f") for name in shown_scores()}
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
        columns = {"class": "Class", "images": number("Images sampled", "images", "%d")}
        columns["drift"] = number("Drift", "drift")
        table(drift, "new-drift", columns | {"noise": number("Noise", "noise")})
    with right:
        heading("Predictions")
        note("One row an image.")
        columns = {"path": "Image", "predicted": "Predicted", "confidence": percent("Confidence")}
        columns["doubt"] = percent("Doubt")
        table(predictions, "predictions", columns | ({"label": "Label"} if labelled else {}))
