"""The overview's parts. Those of its first screen come first, and the downloads last."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import streamlit as st

from cas_core.circuits.cards import UNIT_CARD_STYLE, cards_html
from cas_core.circuits.explanation import story_sentence
from cas_core.display.text import counted, listed, markdown_text, message
from cas_core.estimates.history import change_sentence, history_figure, history_of
from cas_core.estimates.repair import original_of
from cas_core.ranking.accuracy_table import (
    accuracy_csv,
    accuracy_latex,
    accuracy_table,
    has_held_out_results,
)
from cas_core.report import cards, sentences
from cas_core.report.summary import Summary, report_circuits
from cas_core.runs.circuits import circuits_request
from cas_core.settings.measurements import Setting
from cas_core.study.domains import new_domains
from cas_core.study.learner import stages
from cas_core.study.reader import StudyReader
from pages.parts.charts import chart
from pages.parts.examples import rebuilding
from pages.parts.links import bound, link, modes, read_only
from pages.parts.new_domains import offer_judging
from pages.parts.put_off import offer_circuits
from pages.parts.repair import model_downloads
from pages.parts.selection import Selection
from pages.parts.story import offer_concepts
from pages.parts.widgets import file_button, finding, heading, note, say, warning

_ANY = "Sources only"
_MOST_LETTERS_IN_A_ROW = 56
_OWN_STYLE = (Path(__file__).with_name("assets") / "overview.css").read_text(encoding="utf-8")
STYLE = f"<style>{cards.CARD_STYLE}{UNIT_CARD_STYLE}{_OWN_STYLE}</style>"


def pick_domain(chosen: Selection, current: str | None) -> None:
    """Choose the new domain that the summary is about, or the sources alone."""
    names = new_domains(chosen.study)
    if not names:
        return
    options = [*names, chosen.no_domain]
    shown = bound("new-domain", current or chosen.no_domain, lambda name: _show(chosen, name))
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


def _show(chosen: Selection, name: str) -> None:
    """Turn to a domain. The model and the fold follow from it."""
    kept = {key: str(value) for key, value in chosen.setting} | modes()
    st.query_params.from_dict({"study": chosen.study.name} | kept | {"domain": name})


def verdict(focus: Selection, summary: Summary) -> None:
    """Write the headline, which leads to the ranking if the model has rivals."""
    if summary.has_rivals:
        with _leading_to(focus, "Ranking", "Why this model"):
            finding("{}", sentences.verdict(summary))
    else:
        finding("{}", sentences.verdict(summary))


def sureness(focus: Selection, summary: Summary) -> None:
    """Write what the headline rests on. An estimate leads to the labeller."""
    if summary.report.basis == "estimated":
        with _leading_to(focus, "Repair", "Measure it with a few labels"):
            note("{}", sentences.sureness(summary))
    else:
        note("{}", sentences.sureness(summary))


def cautions(summary: Summary) -> None:
    """Show the first warning in full, and fold the others into one line."""
    for first in summary.warnings[:1]:
        warning("{}", message(first))
    if others := summary.warnings[1:]:
        label = counted(len(others), "more warning")
        with st.expander(label, icon=":material/warning:", key="cas-cautions"):
            for each in others:
                say("{}", message(each))


def domains(focus: Selection, summary: Summary) -> None:
    """Show the featured class in each domain."""
    with _leading_to(focus, "Data", "See each domain"):
        heading("{}", cards.domains_title(summary))
    st.html(cards.domains_card(summary))


def failures(focus: Selection, summary: Summary) -> None:
    """Show the worst classes, each as a link to its mistakes, and name the others."""
    with _leading_to(focus, "Mistakes", "See every mistake"):
        heading("{}", sentences.failures_title(summary))
    for place, weak in enumerate(summary.shown):
        with st.container(key=f"cas-linked-failure-{place}", gap=None):
            st.html(cards.failure_card(summary, weak))
            label = markdown_text(f"See the mistakes on {weak.name}")
            link(focus, "Mistakes", label, cls=weak.name, other=weak.confused_with)
    note("{}", sentences.other_classes(summary))


def why(focus: Selection, summary: Summary) -> None:
    """Show what the worst class loses and gains in the new domain.

    A repair changes no unit, so its story is that of the model that it was made from.
    """
    title = "Why {} falls"
    if summary.learner is summary.repaired:
        original = original_of(summary.study, summary.learner)
        summary, title = replace(summary, named=original), "Why {} fell before the repair"
    if fall := cards.featured_fall(summary):
        shown = {"learner": summary.learner.id, "cls": fall.name}
        with _leading_to(focus, "Circuits", "See the whole story", **shown):
            heading(title, fall.name)
        with st.spinner("Finding where its units fire"):
            st.html(cards_html(cards.telling_cards(fall, 2)))
        note("{}", story_sentence(fall))
        offer_concepts(focus, fall.learner, fall.domain)
    elif summary.failures and summary.learner.method:
        worst = summary.failures[0].name
        with _leading_to(focus, "Circuits", "See the units it loses", cls=worst):
            heading("Why {} fails", worst)
        note("Compare its [[circuit|circuits]].")


def repair(focus: Selection, summary: Summary) -> None:
    """Show what a repair gains, or offer the run that it needs first."""
    with _leading_to(focus, "Repair", "Go to the repair"):
        heading("{}", cards.repair_title(summary))
    if summary.repaired or not offer_judging(focus, original_of(focus.study, summary.learner)):
        st.html(cards.repair_card(summary))


def next_steps(focus: Selection, summary: Summary) -> None:
    """List what is worth doing, the most worthwhile first."""
    steps = sentences.next_steps(summary)
    if steps:
        heading("What to do next")
    for number, step in enumerate(steps, 1):
        with st.container(gap="xxsmall"):
            say("<b>{}.</b> {}", number, step.text)
            if step.kind == "collect":
                st.html(cards.collect_strip(summary) or "<span></span>")
            elif step.command:
                link(focus, "Repair", "Label them" if step.kind == "label" else "See the repair")


def unknown_images(focus: Selection, summary: Summary) -> None:
    """Show the images that are of none of the model's classes, if there are notably many."""
    if strip := cards.unknown_strip(summary):
        with _leading_to(focus, "Mistakes", "See them all", show="unknown"):
            heading("Images [[unknown|of no known class]]")
        st.html(strip)


def history(summary: Summary) -> None:
    """Draw the model's figures over the assessed folders, and say what changed since the last."""
    snapshots = history_of(summary.study, summary.learner)
    if len(snapshots) > 1:
        heading("From one assessment to the next")
        note("The latest is <b>{}</b>. {}", snapshots[-1].domain, change_sentence(*snapshots[-2:]))
        chart(history_figure(snapshots), "history", height=380)


@contextmanager
def _leading_to(focus: Selection, page: str, label: str, **changes: object) -> Iterator[None]:
    """Draw a line that ends in an arrow, which shows its `label` under the pointer."""
    key = f"cas-leading-{label}"
    with st.container(key=key, horizontal=True, vertical_alignment="center", wrap=False):
        yield
        link(focus, page, label, **changes)


def rivals(focus: Selection, summary: Summary) -> None:
    """Show the accuracies that chose the model, if it has rivals."""
    if summary.has_rivals:
        with _leading_to(focus, "Ranking", "Compare the models"):
            heading("How the model was chosen")
        note("{}", sentences.how_it_was_chosen(summary))
        st.html(cards.rivals_table(summary))


def about(focus: Selection) -> None:
    """Say what the study holds."""
    study, fold = focus.study, focus.fold
    heading("About this study")
    count = stages(study.learners)
    say(
        "It has {}{}. <b>{}</b> learned {} from {}.",
        counted(count.total(), "model"),
        f", of which {count['failed']} failed" if count["failed"] else "",
        focus.labels[focus.learner.id],
        counted(len(fold.classes), "class"),
        listed(fold.sources, most=8),
    )
    if study.description:
        note("{}", study.description)
    if study.can_grow:
        link(focus, "Data", "Look at the images")
    else:
        rebuilding(focus)


def export_menu(summary: Summary, setting: Setting) -> None:
    """Offer the report, the accuracy table and the model as downloads."""
    name = summary.study.name
    with st.popover("Export", icon=":material/download:", type="tertiary"):
        note("This summary and its evidence as one file, to read offline or to print.")
        if request := circuits_request(summary.study, *report_circuits(summary)):
            offer_circuits(summary.study.workspace, request)
        whole = summary.study.has_images
        images = whole and st.checkbox("With images and attention maps", value=True)

        def report() -> str:
            from cas_core.report.document import report_html

            return report_html(summary, setting, images=images)

        st.download_button(
            "Download the report", report, f"{name}.html", on_click="ignore", type="primary"
        )
        _accuracy_buttons(summary.study)
        if not read_only() and summary.learner.folder.has_weights():
            note("The model, <b>{}</b>:", summary.labels[summary.learner.id])
            model_downloads(summary.study, summary.learner)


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
