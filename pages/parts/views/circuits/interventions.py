"""Knock-outs and sufficiency, for which the warm worker runs the network."""

from functools import partial

import streamlit as st

from cas_core.analysis.circuits import interventions
from cas_core.analysis.circuits.interventions import IMAGES_A_CLASS, Cases, Outcome
from cas_core.circuits.layers import parse_unit
from cas_core.figures.units import knock_out_arrows, sufficiency_bars
from cas_core.jobs.execution.warm import ask
from cas_core.report.knock_out_text import toll_sentences
from cas_core.report.markup import counted, listed
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader
from pages.parts.shell.example import numbers_only
from pages.parts.views.circuits.state import CircuitState
from pages.parts.widgets.charts import chart
from pages.parts.widgets.pictures import reading_images
from pages.parts.widgets.tables import number, percent, table
from pages.parts.widgets.text import note, notice, say


def knock_out(state: CircuitState, headline: st.delta_generator.DeltaGenerator) -> None:
    """The sentence goes into `headline`, which is in view when the button is pressed."""
    chosen = state.chosen
    if chosen.learner.summary:
        with headline:
            numbers_only(chosen, "Circuits")
        return
    off = [parse_unit(state.layers, unit) for unit in state.off]
    with headline:
        rows = interventions.knock_out(
            chosen.learner, state.domains, off, partial(_switch_off, chosen.study, chosen.learner)
        )
        toll = interventions.toll(rows, [side.label for side in state.sides])
        names = listed(map(state.label, state.off), 2)
        notice("Knocked out: {}. {}", names, toll_sentences(toll))
    figure, numbers = st.columns([5, 4], gap="medium")
    with figure:
        chart(knock_out_arrows(rows), "knock-out")
        note(
            "[[recall|Recall]] on {}, up to {} a class. A [[source]]'s are validation images.",
            counted(toll.images, "image"),
            IMAGES_A_CLASS,
        )
    with numbers:
        columns = {"domain": "Domain", "class": "Class"}
        columns |= {"before": percent("Before"), "after": percent("After")}
        table(
            rows,
            "knock-out",
            columns | {"logit_change": number("Own logit", form="%+.3f")},
            None,
            8,
        )


def sufficiency(state: CircuitState) -> None:
    chosen = state.chosen
    if chosen.learner.summary:
        numbers_only(chosen, "Circuits")
        return
    rows = interventions.sufficiency(
        chosen.learner,
        dict.fromkeys(state.sides),
        chosen.setting,
        partial(_switch_off, chosen.study, chosen.learner),
    )
    for (domain, label), cases in rows.groupby(["domain", "class"], sort=False):
        full, alone, empty = cases["recall"]
        images = cases["images"].iloc[0]
        if not images:
            say("{} has no labelled image of <b>{}</b>.", domain, label)
            continue
        say(
            "With only its circuit on, <b>{}</b> in {} is recognised in <b>{:.0%}</b> of {}, "
            "against {:.0%} with all units and {:.0%} with none.",
            *(label, domain, alone, counted(images, "image"), full, empty),
        )
    chart(sufficiency_bars(rows), "sufficiency")
    note(
        "A circuit is [[sufficiency|sufficient]] if it does as well as all units, and matters only "
        "if it does better than none. Adapters add to a frozen backbone, which still classifies "
        "without them."
    )


@cached()
def _switch_off(study: StudyReader, learner: Learner, domain: str, cases: Cases) -> Outcome:
    # Say that the images have moved before a worker takes seconds to start.
    with reading_images():
        study.image_root(study.catalog_of(learner, domain))
    with st.spinner("Running the network. The first answer takes longest.", show_time=True):
        where = study.workspace.path, study.name, learner.id, domain
        return ask("interventions:switch_off", *where, cases, learner.units)
