"""The Evidence page's views of how CAS moves: with other images, other domains, or a shift."""

from typing import get_args

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.analysis.classes.graded import along_domains, along_shift, shifts_of
from cas_core.analysis.models.certainty import neighbour_inversions
from cas_core.analysis.models.lead import why_cas_misleads
from cas_core.errors import Undefined
from cas_core.figures.evidence import cas_intervals, lines
from cas_core.spec.names import ShiftKind
from cas_core.spec.requests.training import ExtendRequest
from pages.parts.shell.activity import offer
from pages.parts.shell.frame import section
from pages.parts.shell.links import bound, change, choice, hold
from pages.parts.shell.selection import Selection
from pages.parts.widgets.charts import chart
from pages.parts.widgets.rankings import qualified, tie_sentence
from pages.parts.widgets.tables import number, percent, table
from pages.parts.widgets.text import finding, heading, note

_SERIES = "domains"


def ties(chosen: Selection, headline: DeltaGenerator) -> None:
    rows = qualified(chosen)
    if rows["cas_low"].isna().all():
        raise Undefined(f"There are no intervals. {rows['interval_reason'].mode().iloc[0]}")
    with headline:
        if doubt := why_cas_misleads(chosen.study, chosen.pool):
            finding("[[CAS]] is no guide to these models, however narrow its intervals.")
            note("{} {}", doubt, tie_sentence(rows))
        else:
            finding("{}", tie_sentence(rows))
        note("The intervals are over images: they leave out the chance in training.")
    chart(cas_intervals(rows), "intervals", height=110 + 26 * len(rows))
    columns = {
        "label": "Model",
        "cas": number("CAS", "CAS", "%.3f"),
        "best_rank": number("Rank, at best", "tied", "%d"),
        "worst_rank": number("at worst", "tied", "%d"),
        "signal_to_noise": number("Signal-to-noise", "signal-to-noise"),
        "source_balanced_accuracy": percent("Balanced source accuracy", "balanced accuracy"),
    }
    table(rows, "ties", columns)
    heading("With other source domains")
    with section():
        neighbours = neighbour_inversions(chosen.pool, chosen.setting, rows["learner"])
        neighbours = neighbours.replace(rows.set_index("learner")["label"].to_dict())
        note("The [[inversion bound]] for each model and the next.")
        columns = {
            "learner": "Model",
            "next": "Next",
            "bound": percent("Chance of a swap, at most"),
        }
        table(neighbours, "inversions", columns)


def graded_shift(chosen: Selection, headline: DeltaGenerator) -> None:
    learner, measured = chosen.learner, shifts_of(chosen.learner)
    unmeasured = [kind for kind in get_args(ShiftKind) if kind not in measured]
    kind = choice(chosen, "shift", "Shift", [*measured, _SERIES, *unmeasured])
    hold(shift=kind)
    if kind in unmeasured:
        with headline:
            finding("The shift <b>{}</b> has not been measured for this model.", kind)
        request = ExtendRequest.parse(study=chosen.study.name, learner=learner.id, shift=kind)
        offer(chosen.workspace, [request], "Measure it")
        return
    if kind == _SERIES:
        rows, across = along_domains(learner, _series(chosen), chosen.setting), "Domain"
    else:
        rows, across = along_shift(learner, kind, chosen.setting), "Strength of the shift"
    with headline:
        finding(
            "From <b>{}</b> to <b>{}</b>, a class's circuit keeps a [[similarity]] of {:.2f}.",
            *(str(step) for step in rows["step"].iloc[[0, -1]]),
            rows["same_class"].iloc[-1],
        )
        note("For {}, against the first step's circuits.", chosen.labels[learner.id])
    names = {"same_class": "Same class", "other_class": "Other class", "accuracy": "Accuracy"}
    curves = {label: rows.set_index("step")[name] for name, label in names.items()}
    chart(lines(curves, across, "Similarity, and accuracy"), "shift", height=380)
    table(rows, "shift", {"step": across} | {name: number(label) for name, label in names.items()})


def _series(chosen: Selection) -> list[str]:
    """The URL holds the domains' positions, since a name may contain any separator."""
    domains = {str(index): name for index, name in enumerate(chosen.domains)}
    asked = [key for key in st.query_params.get("series", "").split(",") if key in domains]
    shown = bound("series", asked, lambda keys: change(chosen, series=",".join(keys) or None))
    st.multiselect(
        "Order", domains, format_func=domains.__getitem__, placeholder="Every domain", **shown
    )
    return [domains[key] for key in asked or domains]
