"""The report as a download, and the commands that export a model or the study."""

import shlex

import streamlit as st

from cas_core.analysis.models.briefing import Briefing
from cas_core.spec.measure import Setting
from pages.parts.shell.access import read_only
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
        if whole and not read_only():
            note("The model as one file, and the whole study for a colleague:")
            commands = (
                ["cas", "export-model", name, briefing.learner.id, "-o", "model.safetensors"],
                ["cas", "export", name, "-o", "study.zip"],
            )
            st.code("\n".join(map(shlex.join, commands)), language=None, wrap_lines=True)
