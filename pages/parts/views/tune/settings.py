"""Arriving at a setting and keeping it: the suggestion, the study's default, the command."""

import streamlit as st

from cas_core.analysis.tuning.curves import rank_command, save_default
from cas_core.analysis.tuning.suggestion import Advisor
from cas_core.figures.text import markdown_text
from cas_core.report.markup import message
from pages.parts.shell.access import read_only
from pages.parts.shell.controls import epsilon_label
from pages.parts.shell.links import change
from pages.parts.shell.selection import Selection
from pages.parts.views.tune.sweeps import computed
from pages.parts.widgets.text import heading, note, say

_COLUMNS = (4, 1)


def suggest(chosen: Selection) -> None:
    heading("Suggested setting")
    advisor = Advisor(chosen.fold, chosen.learner, chosen.setting)
    if not computed(chosen, advisor.probes, "Suggest a setting"):
        return
    setting, ratio, reasons = advisor.suggest()
    values = {"K": setting.k, "r": ratio, "ε": epsilon_label(setting.epsilon)}
    taken = (setting, ratio) == (chosen.setting, chosen.learner.spec.ratio)
    text, action = st.columns(_COLUMNS)
    with text.container(gap="xxsmall"):
        for symbol, reason in reasons.items():
            say(f"<b>[[{symbol}]] = {{}}</b> {{}}", values[symbol], message(reason))
        note("From [[source]] domains alone. A higher [[CAS]] is never a reason.")
    action.button(
        "In use" if taken else "Use this setting",
        type="primary",
        disabled=taken,
        width="stretch",
        on_click=lambda: change(chosen, k=setting.k, epsilon=setting.epsilon, r=ratio),
    )


def keep(chosen: Selection) -> None:
    heading("Keep the present setting")
    command, action = st.columns(_COLUMNS, vertical_alignment="center")
    typed = rank_command(chosen.study.name, chosen.fold.name, chosen.setting)
    command.code(typed, language=None, wrap_lines=True)
    saved = chosen.setting == chosen.study.default_setting
    action.button(
        "K and ε are saved" if saved else "Save as default",
        disabled=saved or read_only() or chosen.study.is_abridged,
        width="stretch",
        on_click=_save,
        args=(chosen,),
    )
    note(
        "The default [[K]], [[ε]], [[kernel]] and [[effect]] serve every page, command and report. "
        "[[r]] is not saved: each r is a model of its own."
    )


def _save(chosen: Selection) -> None:
    try:
        save_default(chosen.study.folder, chosen.setting)
    except OSError as error:
        st.toast(markdown_text(f"The default was not saved: {error.strerror}."))
