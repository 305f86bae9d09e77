"""CIRL at work: its mix of two images and how far maps move under it, then its three modules."""

from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.attention.cirl import (
    ablation,
    correlation,
    correlation_chart,
    dependence,
    dependence_chart,
    mask_chart,
    mask_scores,
    movement_chart,
    survival,
    twins_of,
    untried_modules,
)
from cas_core.attention.columns import Column, ranked_columns
from cas_core.attention.grid import mix_block
from cas_core.attention.maps import MapSheet, mixed_sheet, movement, movement_curves
from cas_core.display.text import listed, markup
from cas_core.errors import Undefined
from cas_core.ranking.table import with_deviation
from cas_core.settings.models import CIRL_MODULES
from cas_core.settings.objectives import objective_label
from cas_core.settings.requests import ExtendRequest
from cas_core.study.learner import Learner
from cas_core.study.pictures import partners
from pages.parts.activity import offer
from pages.parts.attention import (
    MapState,
    Slots,
    draw_grid,
    explained_failure,
    save_buttons,
    these,
    whole_number,
)
from pages.parts.charts import chart
from pages.parts.frame import section
from pages.parts.links import change, in_url
from pages.parts.meter import tracked
from pages.parts.selection import Selection
from pages.parts.story import leanings
from pages.parts.widgets import heading, note, notice, say, table

SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)  # λ, over the range that CIRL trains with
_USUAL_SHARE = 0.8  # the change of style is then plain to see


def cirl_view(state: MapState, slots: Slots) -> None:
    """Draw CIRL beside its ERM twin or, without one, offer to train it."""
    chosen = state.chosen
    cirl, erm = twins_of(chosen.fold, chosen.learner)
    if cirl is None:
        _offer_cirl(chosen, slots)
        return
    ranked = ranked_columns(chosen.fold, [x.id for x in (cirl, erm) if x], chosen.setting)
    columns = sorted(ranked, key=lambda column: column.learner.id != cirl.id)
    if erm is None:
        with slots.remarks, st.container(horizontal=True, vertical_alignment="center"):
            notice("This model has no ERM twin to compare with.")
            offer(chosen.workspace, [_twin(chosen, cirl, "erm")], "Train its ERM twin")
    above, concepts = st.container(), st.container()
    curves, independence = st.columns(2, gap="medium")
    with above, explained_failure(state, slots):
        _mixes(state, slots, columns, curves)
    if state.new_domain:
        with concepts, section():
            leanings(chosen, columns, state.new_domain)
    with independence, section():
        heading("Do its features become [[independence|independent]]?")
        series = {x.title: dependence(x.learner) for x in columns}
        chart(dependence_chart(series), "independence")
    factorization, mask = st.columns(2, gap="medium")
    with factorization, section():
        _correlation(cirl)
    with mask, section():
        heading("Which features does the [[mask]] keep?")
        chart(mask_chart(mask_scores(cirl), cirl.spec.cirl.kappa), "mask")
        note("Means over the sources' validation images. A second classifier gets the rest.")
    with section():
        _ablation(chosen, cirl)


def _mixes(
    state: MapState,
    slots: Slots,
    columns: Sequence[Column],
    curves: DeltaGenerator,
) -> None:
    chosen, pictures = state.chosen, state.pictures
    if not pictures:
        raise Undefined(f"There is no image of {state.class_name!r} to mix in this domain.")
    share = next((s for s in SHARES if str(s) == st.query_params.get("mix")), _USUAL_SHARE)
    shown = whole_number("image", 0) % len(pictures)
    partner = partners(chosen.study, columns[0].learner, pictures[shown : shown + 1])
    with slots.working():
        sheets = {
            each: mixed_sheet(chosen.study, columns, pictures, state.explained, each)
            for each in tracked(SHARES, "Mixing styles")
        }
    _mix_finding(slots, sheets[0], sheets[share], share)
    blocks = [mix_block(sheets[0], sheets[share], shown, partner[0], share)]
    draw_grid(state, blocks)
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        st.select_slider(
            "λ, the share of the partner's style",
            SHARES,
            width=290,
            **in_url(chosen, "mix", share),
        )
        note(
            "The [[intervention|mix]] keeps the image's shapes. Maps explain <b>{}</b>{}.",
            chosen.classes[sheets[0].cells[0][shown].explained],
            f", which {columns[0].title} takes it for" if state.predicted else "",
        )
        if len(pictures) > 1:
            st.button(
                f"Image {shown + 1} of {len(pictures)}",
                type="tertiary",
                icon=":material/navigate_next:",
                icon_position="right",
                on_click=lambda: change(chosen, image=shown + 1),
            )
        save_buttons("mix")
    with curves:
        heading("How far does a change of style move its gaze?")
        chart(movement_chart(movement_curves(sheets), share), "movement")


def _mix_finding(slots: Slots, plain: MapSheet, mixed: MapSheet, share: float) -> None:
    moved, titles = movement(plain, mixed), [column.title for column in plain.columns]
    if not share:
        slots.finding("At λ = 0 the mix is the image itself, so no map moves.")
        return
    twin = ""
    if len(titles) > 1:
        twin = markup(
            " and <b>{}</b> {:.0%}. On {}, that gap {}",
            titles[1],
            moved.shares[1],
            these(len(plain.pictures)),
            "stands clear of chance" if moved.differs else "may be chance",
        )
    slots.finding(
        "When {:.0%} of an image's style is swapped, <b>{}</b> moves {:.0%} of its "
        "[[overlap|attention]]{}.",
        share,
        titles[0],
        moved.shares[0],
        twin,
    )


def _correlation(cirl: Learner) -> None:
    heading("Does each feature survive the mix?")
    matrix = correlation(cirl)
    chart(correlation_chart(matrix), "correlation")
    note(
        "[[factorization|Factorization]] aims at 1 on the diagonal and 0 elsewhere. For these "
        "first {} features, the diagonal averages {:.2f}.",
        len(matrix),
        survival(cirl),
    )


def _ablation(chosen: Selection, cirl: Learner) -> None:
    heading("What does each module add?")
    rows = ablation(chosen.fold, cirl, chosen.setting)
    numbers = {
        "source_accuracy": ("Source accuracy", ".1%"),
        "target_accuracy": ("Held-out accuracy", ".1%"),
    }
    if chosen.fold.has_ranking:
        numbers["cas"] = ("CAS", ".3f")
    shown = {
        "Model": rows["objective"].map(objective_label),
        **{name.capitalize(): rows[name].map({True: "✓", False: "–"}) for name in CIRL_MODULES},
        **{label: with_deviation(rows, name, form) for name, (label, form) in numbers.items()},
    }
    table(rows.assign(**shown), "ablation", {x: x for x in shown} | {"seeds": "Seeds"})
    if untried := untried_modules(rows):
        with st.container(horizontal=True, vertical_alignment="center"):
            note("Not yet left out by itself: {}.", listed(untried))
            switches = ({each: each != module for each in CIRL_MODULES} for module in untried)
            requests = [_twin(chosen, cirl, "cirl").replace(cirl=each) for each in switches]
            offer(chosen.workspace, requests, "Train the ablation")


def _offer_cirl(chosen: Selection, slots: Slots) -> None:
    slots.finding("No [[CIRL]] model has been trained on these sources yet.")
    say(
        "CIRL trains a model to give the same features when an image's style is swapped for "
        "another's. With one beside its ERM twin, this view shows whether that steadies its gaze."
    )
    if chosen.learner.record.origin == "added":
        note("An added model has no twin. <code>cas run --objective cirl</code> trains a model.")
        return
    request = _twin(chosen, chosen.learner, "cirl")
    offer(chosen.workspace, [request], "Train its CIRL twin")
    st.code(request.command(), language=None, width="content")


def _twin(chosen: Selection, learner: Learner, objective: str) -> ExtendRequest:
    return ExtendRequest.parse(study=chosen.study.name, learner=learner.id, objective=objective)
