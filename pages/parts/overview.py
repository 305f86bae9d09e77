"""The overview's parts.

The choice of the domain that the summary is about, and the way to add one.

The overview's first screen: the model to take, what fails, why, and what a repair gains.

Below the overview's first screen: the circuits, the other models, and the study itself.

The report and the accuracy table as downloads, and the commands that export the rest.
"""

import shlex
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import streamlit as st

from cas_core.circuits.cards import UNIT_CARD_STYLE, cards_html, story_cards
from cas_core.circuits.drift import MOST_LEGIBLE, drift_finding
from cas_core.circuits.explanation import story_sentence
from cas_core.display.text import counted, listed, markdown_text, markup, message
from cas_core.errors import CasError, Undefined
from cas_core.ranking.accuracy_table import (
    accuracy_csv,
    accuracy_latex,
    accuracy_table,
    has_held_out_results,
)
from cas_core.report import cards
from cas_core.report import sentences as advice
from cas_core.report.cards import featured_fall, title
from cas_core.report.sentences import failures_title, gaps_of, how_it_was_chosen, why_no_failures
from cas_core.report.summary import Summary
from cas_core.report.trials import trial_frame, trial_table
from cas_core.settings.measurements import Setting
from cas_core.study.domains import new_domains
from cas_core.study.learner import stages
from cas_core.study.pools import NO_TARGET
from cas_core.study.reader import StudyReader
from pages.parts.activity import offer, offer_more
from pages.parts.advised import on_its_class
from pages.parts.charts import similarity_map
from pages.parts.links import bound, link, modes, read_only
from pages.parts.new_domains import folder_form
from pages.parts.selection import Selection, select
from pages.parts.tour import rebuilding
from pages.parts.widgets import csv_button, file_button, finding, heading, note, say

_OWN = (Path(__file__).with_name("assets") / "overview.css").read_text(encoding="utf-8")


_ANY = "Sources only"
_OWN_FOLDER = "Your own folder"
_AWAITED = "awaited-domain"
_MOST_LETTERS_IN_A_ROW = 56


_LONGEST_CAUTION = 80
STYLE = f"<style>{cards.CARD_STYLE}{UNIT_CARD_STYLE}{_OWN}</style>"


def pick_domain(chosen: Selection, current: str | None) -> None:
    names = new_domains(chosen.study)
    if not names:
        return
    options = list(dict.fromkeys([*names, NO_TARGET]))
    shown = bound("new-domain", current or NO_TARGET, lambda name: _show(chosen, name))
    if sum(len(name) + 4 for name in names) <= _MOST_LETTERS_IN_A_ROW:
        st.segmented_control(
            "New domain",
            options,
            format_func=lambda name: markdown_text(name) if name in names else _ANY,
            required=True,
            label_visibility="collapsed",
            **shown,
        )
    else:
        st.selectbox(
            "New domain",
            options,
            format_func=lambda name: name if name in names else _ANY,
            label_visibility="collapsed",
            width=260,
            **shown,
        )


def own_folder(chosen: Selection, running: bool) -> None:
    """For these models, or for a new study. The page turns to a folder once the study has it."""
    if st.session_state.get(_AWAITED) in chosen.study.assessed:
        _show(chosen, st.session_state.pop(_AWAITED))
        st.rerun()
    if read_only():
        return
    # The example has no weights. A study takes one run at a time.
    if not chosen.study.can_grow or running:
        link(chosen, "Runs", _OWN_FOLDER, view="New run")
        return
    with st.popover(_OWN_FOLDER, icon=":material/add:", type="tertiary"):
        note("Run these models on new images. They need no labels, and nothing is trained.")
        with st.container(width=520):
            request = folder_form(chosen)
        link(chosen, "Runs", "Or start a study on your own classes", view="New run")
        if request and request.domain not in chosen.study.assessed:
            st.session_state[_AWAITED] = request.domain


def _show(chosen: Selection, name: str) -> None:
    """The model and the fold follow from the domain."""
    kept = {key: str(value) for key, value in chosen.setting} | modes()
    st.query_params.from_dict({"study": chosen.study.name} | kept | {"domain": name})


def verdict(focus: Selection, summary: Summary) -> None:
    with _leading_to(focus, "Ranking", "Why this model"):
        finding("{}", advice.verdict(summary))


def sureness(focus: Selection, summary: Summary) -> None:
    page, label, changes = "Evidence", "The evidence", {}
    if summary.domain and summary.basis != "measured":
        page, label, changes = "Repair", "Measure it with a few labels", {"view": "Random sample"}
    elif summary.evidence and not summary.domain:
        tested = summary.evidence[0].learners[0]
        changes = {"target": str(tested.target), "learner": tested.id}
    with _leading_to(focus, page, label, **changes):
        note("{}", advice.sureness(summary, with_choice=False))


def cautions(summary: Summary) -> None:
    """However many they are, they take one line until it is opened."""
    if found := summary.warnings:
        first = textwrap.shorten(found[0], _LONGEST_CAUTION, placeholder="…")
        label = markdown_text(first) + (f" (and {len(found) - 1} more)" if found[1:] else "")
        with st.expander(label, icon=":material/warning:", key="cas-cautions"):
            for each in found:
                say("{}", message(each))


def domains(focus: Selection, summary: Summary) -> None:
    with _leading_to(focus, "Data", "See each domain"):
        heading("{}", cards.domains_title(summary))
    st.html(cards.domains_card(summary))


def failures(focus: Selection, summary: Summary) -> None:
    """Each class is a link to its mistakes."""
    if not summary.shown:
        heading("Weak classes")
        note("{}", why_no_failures(summary))
        if summary.domain is None:
            note("Pick a domain or a folder above.")
        return
    with _leading_to(focus, "Mistakes", "See every mistake"):
        heading("{}", failures_title(summary))
    for place, weakness in enumerate(summary.shown):
        with st.container(key=f"cas-linked-failure-{place}", gap=None):
            st.html(cards.failure_card(summary, weakness))
            label = markdown_text(f"See the mistakes on {weakness.name}")
            link(focus, "Mistakes", label, cls=weakness.name, other=weakness.confused_with)


def why(focus: Selection, summary: Summary) -> None:
    """Without features there is no account of the fall, and the link leads to the circuits."""
    if found := featured_fall(summary):
        with _leading_to(focus, "Circuits", "See the whole story", cls=found.name):
            heading("{}", title(found))
        with st.spinner("Finding where its units fire"):
            st.html(cards_html(story_cards(found, count=2)))
        note("{}", story_sentence(found))
    elif summary.failures and summary.learner.effects:
        with _leading_to(on_its_class(focus, summary), "Circuits", "See the units it loses"):
            heading("Why {} fails", summary.failures[0].name)
        note("Compare its [[circuit|circuits]].")


def repair(focus: Selection, summary: Summary) -> None:
    with _leading_to(focus, "Repair", "Go to the repair"):
        heading("{}", cards.repair_title(summary))
    if not gaps(summary) or summary.learner.has("features", str(summary.domain)):
        st.html(cards.repair_card(summary))


def gaps(summary: Summary) -> bool:
    """Offer the runs that add what the study lacks, and say whether it lacks anything."""
    found = list(gaps_of(summary))
    for gap in found:
        try:
            summary.study.image_root(summary.fold.catalog)
        except CasError:
            note("{} {}", gap.text, "Adding that needs the data set." if gap.run else "")
            continue
        note("{}", gap.text)
        if gap.run and not read_only():
            offer(summary.study.workspace, [gap.run], gap.action)
            if summary.domain is None:
                st.code(gap.run.command(), language=None, wrap_lines=True)
    return bool(found)


@contextmanager
def _leading_to(focus: Selection, page: str, label: str, **changes: object) -> Iterator[None]:
    """A line that ends in an arrow, which shows its `label` under the pointer or the focus."""
    key = f"cas-leading-{label}"
    with st.container(key=key, horizontal=True, vertical_alignment="center", wrap=False):
        yield
        link(focus, page, label, **changes)


def circuits(focus: Selection, summary: Summary) -> None:
    heading("What changes inside the model")
    clicked = {name: st.query_params[name] for name in ("cls", "other") if name in st.query_params}
    focus = select(focus.study, on_its_class(focus, summary).changed(**clicked)).in_units
    try:
        note("{}", drift_finding(focus.drift))
    except Undefined as missing:
        note("{}", message(missing))
        offer_more(focus)
        return
    similarity_map(focus, height=400)
    if len(focus.classes) > MOST_LEGIBLE:
        note("The {} most notable of {} classes.", MOST_LEGIBLE, len(focus.classes))
    if focus.setting.units == "backbone":
        note("These circuits are of [[backbone units]], which are no part of [[CAS]].")
    elif not focus.drift.is_scored:
        note("A diagnosis on a new domain: no part of [[CAS]].")
    link(focus, "Drift", "See why they drift")


def rivals(focus: Selection, summary: Summary) -> None:
    heading("How the model was chosen")
    note("{}", how_it_was_chosen(summary))
    if table := cards.rivals_table(summary):
        st.html(table)
    link(focus, "Ranking", "Compare the models")


def track_record(summary: Summary) -> None:
    heading("How this advice fared")
    st.html(cards.trust_card(summary.track_record))


def back_test(summary: Summary) -> None:
    if record := summary.track_record:
        heading("The back-test, domain by domain")
        note("Each row gives the advice without one domain, and then checks it on that domain.")
        with st.container(gap=None):
            st.html(trial_table(record))
            csv_button(trial_frame(record), "advice")


def about(focus: Selection) -> None:
    study, fold = focus.study, focus.fold
    heading("About this study")
    count = stages(study.learners)
    say(
        "It has {} in {}{}. This [[fold]] learns {} from {}{}.",
        counted(count.total(), "model"),
        counted(len(study.folds), "fold"),
        f", of which {count['failed']} failed" if count["failed"] else "",
        counted(len(fold.classes), "class", "classes"),
        listed(fold.sources, most=8),
        markup(", and holds <b>{}</b> out", fold.target) if fold.target else "",
    )
    if study.description:
        note("{}", study.description)
    if not study.can_grow:
        rebuilding(focus)
    else:
        link(focus, "Data", "Look at the images")


def export_menu(summary: Summary, setting: Setting) -> None:
    name = summary.study.name
    with st.popover("Export", icon=":material/download:", type="tertiary"):
        note("This summary and its evidence as one file, to read offline or to print.")
        whole = summary.study.has_images
        images = whole and st.checkbox("With images and attention maps", value=True)

        def report() -> str:
            from cas_core.report.document import report_html

            return report_html(summary, setting, images=images)

        st.download_button(
            "Download the report", report, f"{name}.html", on_click="ignore", type="primary"
        )
        _accuracy_buttons(summary.study)
        if whole and not read_only():
            note("The model as one file, and the whole study for a colleague:")
            commands = (
                ["cas", "export-model", name, summary.learner.id, "-o", "model.safetensors"],
                ["cas", "export", name, "-o", "study.zip"],
            )
            st.code("\n".join(map(shlex.join, commands)), language=None, wrap_lines=True)


def _accuracy_buttons(study: StudyReader) -> None:
    """The table is worked out on a click, since it reads every model's predictions."""
    if not has_held_out_results(study):
        return
    note("Every model's accuracy on each held-out domain, as mean ± deviation over seeds.")
    with st.container(horizontal=True):
        file_button("CSV", lambda: accuracy_csv(accuracy_table(study)), "accuracy.csv", "text/csv")
        file_button(
            "LaTeX",
            lambda: accuracy_latex(accuracy_table(study)),
            "accuracy.tex",
            "application/x-tex",
        )
