"""The lower half of the Tune page. Each view is computed only while it is shown."""

from collections.abc import Callable, Iterable
from functools import partial

import streamlit as st

from cas_core.analysis.tuning import curves as tuning
from cas_core.analysis.tuning import probes
from cas_core.analysis.tuning.curves import Sweep
from cas_core.analysis.tuning.probes import Probe
from cas_core.figures.tuning import curves, k_epsilon_heatmap, kernel_strips
from cas_core.report.markup import markup, message
from cas_core.spec.kernels import KERNELS, KernelName, kernel_label
from pages.parts.shell.activity import offer_more
from pages.parts.shell.links import change
from pages.parts.shell.progress import agreed, tracked
from pages.parts.shell.selection import Selection
from pages.parts.widgets.charts import chart
from pages.parts.widgets.tables import number, percent, table
from pages.parts.widgets.text import note, say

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


def computed(chosen: Selection, wanted: Iterable[Probe], what: str) -> bool:
    """Take the probes behind a progress bar or, if they are slow, offer to."""
    if not (left := probes.pending(wanted)):
        return True
    if not agreed(what, probes.seconds(left, chosen.learner, chosen.setting)):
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
            row.label: probes.source_cells(
                chosen.learner, chosen.setting.replace(kernel=row.kernel)
            )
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
