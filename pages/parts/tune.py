"""Arriving at a setting and keeping it: the suggestion, the study's default, the command.

The lower half of the Tune page. Each view is computed only while it is shown.
"""

from collections.abc import Callable, Iterable
from functools import partial

import streamlit as st

from cas_core.circuits import tuning
from cas_core.circuits.suggestion import Advisor
from cas_core.circuits.tuning import (
    Probe,
    Sweep,
    pending,
    rank_command,
    save_default,
    seconds,
    source_cells,
)
from cas_core.circuits.tuning_figures import curves, k_epsilon_heatmap, kernel_strips
from cas_core.display.text import markdown_text, markup, message
from cas_core.settings.measurements import KERNELS, KernelName, kernel_label
from pages.parts.activity import agreed, offer_more, tracked
from pages.parts.charts import chart
from pages.parts.controls import epsilon_label
from pages.parts.links import change, read_only
from pages.parts.selection import Selection
from pages.parts.widgets import heading, note, number, percent, say, table

_READING = (
    "[[CAS]] is [[same class]] minus [[other class]], and cannot be compared across settings: look "
    "for a plateau of [[signal-to-noise]] and [[rank stability]] (of up to {} models), not for its "
    "peak."
)
_TERMS = {
    "cas": number("CAS", "CAS", "%.3f"),
    "same_class": number("Same class", "same class"),
    "other_class": number("Other class", "other class"),
}


_COLUMNS = (4, 1)


def computed(chosen: Selection, wanted: Iterable[Probe], what: str) -> bool:
    """Take the probes behind a progress bar or, if they are slow, offer to."""
    if not (left := pending(wanted)):
        return True
    if not agreed(what, seconds(left, chosen.learner, chosen.setting)):
        return False
    for probe in tracked(left, what, len(chosen.learner.source_pairs)):
        probe.numbers()
    return True


def _curves(chosen: Selection, along: Callable[..., Sweep], symbol: str) -> None:
    sweep = along(chosen.fold, chosen.learner, chosen.setting)
    if not computed(chosen, sweep.probes, f"Draw the curves along {symbol}"):
        return
    rows = sweep.table()
    name = str(rows.columns[0])
    current = {**dict(chosen.setting), "r": chosen.learner.spec.ratio}[name]
    chart(
        curves(rows, current, symbol),
        "curves",
        lambda click: change(chosen, **{name: click.custom}),
    )
    note(
        "Click a point to go there. {} {}",
        markup(
            _READING if "cas" in rows else "Look for a plateau of [[signal-to-noise]].",
            tuning.MOST_RANKED,
        ),
        "Move the r slider to train another r."
        if name == "r"
        else message(next(iter(rows["reason"].dropna()), "")),
    )
    if name == "k":
        offer_more(chosen)
    columns = {name: number(symbol, form="%g"), **_TERMS}
    columns |= {
        "units": number("Units", form="%.0f"),
        "edges": number("Edges", form="%.0f"),
        "signal_to_noise": number("Signal-to-noise", "signal-to-noise"),
        "rank_stability": number("Rank stability", "rank stability"),
        "source_accuracy": percent("Source accuracy", "source accuracy"),
    }
    if st.toggle("Show the numbers"):
        table(rows, f"along-{name}", {x: columns[x] for x in columns if x in rows})


def _map(chosen: Selection) -> None:
    sweep = tuning.k_epsilon_map(chosen.learner, chosen.setting)
    if computed(chosen, sweep.probes, "Draw the K × ε map"):
        chart(
            k_epsilon_heatmap(sweep.table(), chosen.setting.k, chosen.setting.epsilon),
            "k-epsilon",
            lambda click: change(chosen, k=int(click.custom[0]), epsilon=click.custom[1]),
        )
        note(
            "[[CAS]] at each [[K]] and [[ε]]; the frame is where you are. Click a cell to go "
            "there. Where neighbouring cells agree, the choice matters little. At a *, under "
            "1% of the edges are left, and CAS compares little but units."
        )


def _kernels(chosen: Selection) -> None:
    verdict, results, offers = st.container(), st.container(), st.container(horizontal=True)
    with offers:
        ready: list[KernelName] = [
            kernel
            for kernel in KERNELS
            if computed(
                chosen,
                tuning.by_kernel(chosen.learner, chosen.setting, [kernel]).probes,
                f"Add the {kernel_label(kernel)} kernel",
            )
        ]
    rows = tuning.by_kernel(chosen.learner, chosen.setting, ready).table()
    for fault in rows["reason"][rows["kernel"].isin(KERNELS.plugins) & rows["separation"].isna()]:
        note("{}", message(fault))
    rows = rows.dropna(subset="separation")
    if rows.empty:
        return
    rows = rows.assign(label=rows["kernel"].map(kernel_label))
    best = rows.iloc[0]
    with verdict:
        say(
            "<b>{}</b> {}: a [[separation]] of {:.3f}{}. Kernels differ in scale, so their CAS is "
            "no way to choose.",
            best["label"],
            "tells a class's own circuit from others' best" if len(rows) > 1 else "alone so far",
            best["separation"],
            markup(" and a [[gap]] of {:.1f}", best["gap"]) if best["gap"] > 0 else "",
        )
    figure, numbers = results.columns([4, 5], gap="medium")
    with figure:
        cells = {
            row.label: source_cells(chosen.learner, chosen.setting.replace(kernel=row.kernel))
            for row in rows.itertuples()
        }
        chart(kernel_strips(cells), "kernels")
    with numbers:
        columns = {"label": "Kernel", "separation": number("Separation", "separation", "%.3f")}
        columns |= {"gap": number("Gap", "gap", "%.1f"), **_TERMS}
        table(rows, "kernels", columns, lambda row: change(chosen, kernel=row["kernel"]))


VIEWS: dict[str, Callable[[Selection], None]] = {
    "Along K": partial(_curves, along=tuning.along_k, symbol="K"),
    "Along r": partial(_curves, along=tuning.along_ratio, symbol="r"),
    "Along ε": partial(_curves, along=tuning.along_epsilon, symbol="ε"),
    "K × ε map": _map,
    "Kernels": _kernels,
}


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
        disabled=saved or read_only() or not chosen.study.can_grow,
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
