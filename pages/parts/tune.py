"""The parts of the Tune page: faithfulness, what follows the sliders, and the ablations."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import get_args

import pandas as pd
import streamlit as st

from cas_core.circuits import tuning
from cas_core.circuits.comparison import Side, compare, comparison_finding
from cas_core.circuits.drawing import Emphasis, scene
from cas_core.circuits.drift import similarity_axes
from cas_core.circuits.faithfulness import (
    FAITHFUL,
    adapter_faithfulness,
    faithfulness,
    faithfulness_figure,
    smallest_faithful,
)
from cas_core.circuits.head_units import HeadKind, head_units
from cas_core.circuits.similarity import source_alignment
from cas_core.display.heatmaps import Shading, heatmap, place
from cas_core.display.text import counted, markdown_text, message
from cas_core.errors import CasError, Undefined
from cas_core.settings.measurements import KERNELS, kernel_label
from cas_core.settings.names import Units
from cas_core.study.learner import extent
from pages.parts.activity import offer_more
from pages.parts.charts import cell_of, chart, choose_cell, legible_classes
from pages.parts.circuit_graph import circuit_graph
from pages.parts.controls import epsilon_label
from pages.parts.links import change, in_url, read_only
from pages.parts.meter import agreed, tracked
from pages.parts.previews import Previews
from pages.parts.ranking import cas_bars, ranked
from pages.parts.selection import Selection
from pages.parts.widgets import finding, heading, note, notice, number, say, table

# For each kind of unit, its faithfulness on the sources and perhaps on the new domain.
Curves = dict[str, dict[str, pd.Series]]

_SOURCES, _CHANNELS, _ADAPTERS = "the sources", "channels", "adapter units"
_MOST_CLASSES = 12  # whose labels fit this page's small heatmap
_SLIDERS: dict[str, tuning.Slider] = {"Along K": "k", "Along r": "r", "Along ε": "epsilon"}


def is_ranked(chosen: Selection) -> bool:
    """Return whether the circuits on the page are those that CAS ranks several models by."""
    return chosen.fold.has_ranking and chosen.learner.is_scored_on(chosen.setting.units)


def faithfulness_curves(chosen: Selection) -> Curves:
    """Return the curves that can be had. The adapters' runs the network, so it is asked for."""
    study, learner, curves = chosen.study, chosen.learner, Curves()
    # The sources' curve must not depend on whether a new domain can be read.
    domains = [*filter(None, [chosen.domain]), learner.fold.sources[0]]
    for kind in get_args(HeadKind):
        for domain in domains:
            with suppress(Undefined):
                head = head_units(study, learner, domain, kind=kind)
                found = curves[f"{head.noun}s"] = {_SOURCES: faithfulness(head, head.source)}
                if domain == chosen.domain:
                    found[domain] = faithfulness(head, head.new)
                break
    if st.query_params.get("adapters") == "True" and _has_adapters_to_run(chosen):
        setting = study.setting(effect=chosen.setting.effect)
        try:
            with st.spinner("Running the network with each size of circuit."):
                curves[_ADAPTERS] = {_SOURCES: adapter_faithfulness(study, learner, setting)}
        except CasError as error:
            notice("{}", "The network cannot be run here." if read_only() else message(error))
    return curves


def _has_adapters_to_run(chosen: Selection) -> bool:
    return bool(chosen.learner.spec.ratio and chosen.learner.folder.has_weights())


def headline(chosen: Selection, curves: Curves) -> None:
    """Say how small a faithful circuit is or, without a curve, what the sliders stand at."""
    for kind, by_images in curves.items():
        images, curve = list(by_images.items())[-1]
        k = smallest_faithful(curve)
        if k:
            finding(
                "In {}, the smallest [[faithful]] circuit has <b>{}</b> a class: alone, those give "
                "the model's answer on {:.0%} of the images.",
                images,
                counted(k, kind.removesuffix("s")),
                curve[k],
            )
            return
    finding(
        "These are the [[circuit|circuits]] at [[K]] = {} and [[ε]] = {}.",
        chosen.setting.k,
        epsilon_label(chosen.setting.epsilon),
    )


def faithfulness_chart(chosen: Selection, curves: Curves) -> None:
    """Draw the curves. A click on one moves K there."""
    if curves:
        heading("How often the circuit [[faithful|alone]] gives the model's answer")
        figure = faithfulness_figure(curves, chosen.setting.k)
        chart(figure, "faithfulness", lambda click: change(chosen, k=int(click.custom)), 200)


def similarity_heatmap(chosen: Selection, previews: Previews) -> None:
    """Draw S without the Drift page's marks, whose noise floors take longer than S does."""
    heading("The [[similarity]] of every two classes' circuits")
    # The classes are chosen at the study's default, so that no slider swaps them.
    default = chosen.study.setting(kernel="treelet", units=chosen.setting.units)
    shown = legible_classes(replace(chosen, setting=default), _MOST_CLASSES)
    rows, columns = similarity_axes(chosen.drift, shown)
    figure = heatmap(chosen.drift.matrix, rows, columns, Shading("similarity"))
    framed = place(rows, columns, cell_of(chosen))
    figure.update_layout(margin_t=4)
    follows = previews.add(shown, partial(chosen.drift.cells, shown), "k", "epsilon")
    chart(figure, "similarity", partial(choose_cell, chosen, rows), 250, framed, follows)
    if len(shown) < len(chosen.classes):
        note("The {} most notable of {} classes.", len(shown), len(chosen.classes))


def circuit(chosen: Selection) -> None:
    """Draw the two circuits behind the chosen cell."""
    labels = [chosen.classes[index] for index in cell_of(chosen)]
    heading("The [[circuit]] of {}", " and ".join(dict.fromkeys(labels)))
    first, second = map(Side, chosen.pair, labels)
    graph = compare(chosen.learner, first, second, chosen.setting)
    if not graph:
        raise Undefined(comparison_finding(graph).striptags())
    names = chosen.study.unit_names.get(chosen.learner.id, {})
    circuit_graph(scene(graph, Emphasis(names)), height=475)


def suggestion(chosen: Selection, curves: Curves) -> None:
    """Suggest the smallest faithful K for the units on the page, and offer to save the setting."""
    heading("Suggested setting")
    are_adapters = chosen.learner.units_of(chosen.setting) == "adapter"
    if _has_adapters_to_run(chosen):
        shown = in_url(chosen, "adapters", st.query_params.get("adapters") == "True")
        st.toggle("Test the adapter units too, which runs the network", **shown)
    kind = _ADAPTERS if are_adapters and _ADAPTERS in curves else _CHANNELS
    if kind in curves:
        _suggest(chosen, kind, curves[kind][_SOURCES])
    else:
        note("A suggestion needs the model's features, and the study holds none.")
    setting = chosen.setting.replace(units="adapter")
    saved = setting == chosen.study.default_setting
    st.button(
        "K and ε are saved" if saved else "Save as default",
        disabled=saved or read_only() or not chosen.study.can_grow,
        on_click=_save,
        args=(chosen,),
    )
    note("The default [[K]], [[ε]] and [[kernel]] serve all but the back-test.")


def _suggest(chosen: Selection, kind: str, curve: pd.Series) -> None:
    k = smallest_faithful(curve)
    if k is None:
        say("No circuit of {} that was measured is [[faithful]] on the sources.", kind)
    elif k == 0:
        say(
            "With no adapter unit at all, the model gives the same answer on {:.0%} of the "
            "sources' images. So any [[K]] is [[faithful]]: the backbone does the work.",
            curve[0],
        )
    else:
        say(
            "<b>[[K]] = {}</b> is the smallest at which {} give {:.0%} of the model's answers on "
            "the [[source|sources]].",
            k,
            kind,
            FAITHFUL,
        )
        _offer_k(chosen, k, "backbone" if kind == _CHANNELS else "adapter")


def _offer_k(chosen: Selection, k: int, units: Units) -> None:
    """Offer to go to this K in these units, unless their circuits are not stored that far."""
    learner, stored = chosen.learner, None
    with suppress(Undefined):
        stored = extent(learner, learner.fold.sources[0], chosen.setting.replace(units=units)).k_max
    if stored and k > stored:
        note("Their edges were measured only up to K = {}, so S cannot be drawn at that K.", stored)
    else:
        asked = units if units == "backbone" else None
        st.button("Use this K", type="primary", on_click=lambda: change(chosen, k=k, units=asked))


def _save(chosen: Selection) -> None:
    try:
        tuning.save_default(chosen.study.folder, chosen.setting)
    except OSError as error:
        st.toast(markdown_text(f"The default was not saved: {error.strerror}."))


def ranking(chosen: Selection) -> None:
    """Draw the pool's order by CAS at the present setting, with the command that prints it."""
    cas = source_alignment(chosen.learner, chosen.setting).cas
    heading("At this setting, its [[CAS]] is {:.2f}", cas)
    cas_bars(chosen, ranked(chosen)[0], height=200)
    command = tuning.rank_command(chosen.study.name, chosen.fold.name, chosen.setting)
    st.code(command, language=None, wrap_lines=True)


def ablations(chosen: Selection) -> None:
    """Offer CAS along each slider and by kernel. None is computed until it is chosen."""
    heading("What each choice does to [[CAS]]")
    options, asked = [*_SLIDERS, "Kernels"], st.query_params.get("view")
    view = asked if asked in options else None
    shown = in_url(chosen, "view", view)
    st.segmented_control("View", options, label_visibility="collapsed", **shown)
    if view in _SLIDERS:
        _curves(chosen, _SLIDERS[view], view.removeprefix("Along "))
    elif view:
        _kernels(chosen)


def _curves(chosen: Selection, slider: tuning.Slider, symbol: str) -> None:
    fold, learner, setting = chosen.fold, chosen.learner, chosen.setting
    matrices = len(learner.source_pairs) * min(len(chosen.pool.learners), tuning.MOST_RANKED)
    steps = tracked(tuning.steps_along(slider, fold, learner, setting), "Drawing curves", matrices)
    rows = tuning.curve_table(slider, fold, learner, setting, steps)
    current = learner.spec.ratio if slider == "r" else getattr(setting, slider)
    figure = tuning.curve_figure(rows, current or 0, symbol)
    chart(figure, "curves", lambda click: change(chosen, **{slider: click.custom}))
    note(
        "Click a point to go there. CAS cannot be compared across settings: look for a plateau of "
        "[[signal-to-noise]] and [[rank stability]], not for its peak. {}",
        message(next(iter(rows["reason"].dropna()), "")),
    )
    if slider == "k":
        offer_more(chosen)
    if st.toggle("Show the numbers"):
        table(rows.drop(columns="reason"), f"along-{slider}")


def _kernels(chosen: Selection) -> None:
    results, rows = st.container(), []
    for kernel in KERNELS:
        setting, label = chosen.setting.replace(kernel=kernel), kernel_label(kernel)
        # A slow kernel stays once it has been asked for, since its matrices are then cached.
        asked = f"kernel-{chosen.learner.id}-{setting!r}"
        try:
            seconds = tuning.kernel_seconds(chosen.learner, setting)
            if st.session_state.get(asked) or agreed(f"Add the {label} kernel", seconds):
                numbers = tuning.kernel_numbers(chosen.learner, setting)
                rows.append({"kernel": kernel, "label": label, **numbers})
                st.session_state[asked] = True
        except Undefined as missing:
            note("{}: {}", label, message(missing))
    if not rows:
        return
    columns = {
        "label": "Kernel",
        "separation": number("Separation", "separation", "%.3f"),
        "gap": number("Gap", "gap", "%.1f"),
        "cas": number("CAS", "CAS", "%.3f"),
    }
    best_first = pd.DataFrame(rows).sort_values(["separation", "gap"], ascending=False)
    with results:
        note("Kernels differ in scale, so compare them by [[separation]], and not by their CAS.")
        table(best_first, "kernels", columns, lambda row: change(chosen, kernel=row["kernel"]))
