"""The report and the accuracy table as downloads, and the commands that export the rest."""

import shlex

import streamlit as st

from cas_core.analysis.models.accuracy_table import accuracy_table, has_held_out_results
from cas_core.analysis.models.briefing import Briefing
from cas_core.report.accuracy_text import accuracy_csv, accuracy_latex
from cas_core.spec.measure import Setting
from cas_core.study.reader import StudyReader
from pages.parts.shell.access import read_only
from pages.parts.widgets.tables import file_button
from pages.parts.widgets.text import note


def export_menu(briefing: Briefing, setting: Setting) -> None:
    name = briefing.study.name
    with st.popover("Export", icon=":material/download:", type="tertiary"):
        note("This briefing and its evidence as one file, to read offline or to print.")
        whole = not briefing.study.is_abridged
        images = whole and st.checkbox("With images and attention maps", value=True)

        def report() -> str:
            from cas_core.report.document import report_html

            return report_html(briefing, setting, images=images)

        st.download_button(
            "Download the report", report, f"{name}.html", on_click="ignore", type="primary"
        )
        _accuracy_buttons(briefing.study)
        if whole and not read_only():
            note("The model as one file, and the whole study for a colleague:")
            commands = (
                ["cas", "export-model", name, briefing.learner.id, "-o", "model.safetensors"],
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
