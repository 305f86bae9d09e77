"""Each class in each domain: how far its circuit is from the sources', and how it is recognised.

All that is known of each class in one domain: its recall, its rival and its drift.

How circuits change along a graded shift: a built-in one, or any ordered series of domains.

Each class's drift beside its noise floor, and beside its recall.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from cas_core.circuits.drift import Drift
from cas_core.circuits.similarity import alignment, similarity_matrix
from cas_core.display.heatmaps import Axis, Shading, heatmap
from cas_core.display.theme import BLUE, CATEGORIES, FAINT, GREY, SYMBOLS, VERMILION, themed
from cas_core.errors import Undefined
from cas_core.estimates.class_report import class_report
from cas_core.metrics import Matrix
from cas_core.settings.measurements import ImageSet, Setting
from cas_core.study.domains import measured
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader


class ByDomain(NamedTuple):
    """One value or one row a class. NaN where something is not measured."""

    drift: Matrix  # the mean over the other source domains
    drifting: NDArray[np.bool_]
    recall: Matrix


def by_domain(learner: Learner, domain: str, setting: Setting) -> ByDomain:
    found, drift = Drift(learner, setting, to=domain), np.full(len(learner.classes), np.nan)
    drifting = np.zeros(len(drift), bool)
    with suppress(Undefined):
        drift, drifting = found.drift, found.found.drifting
    return ByDomain(drift, drifting, found.confusion_shares.diagonal())


def by_domains(learner: Learner, domains: Iterable[str], setting: Setting) -> ByDomain:
    """With one column a domain."""
    found = [by_domain(learner, domain, setting) for domain in domains]
    return ByDomain(*map(np.column_stack, zip(*found, strict=True)))


class Recalls(NamedTuple):
    table: pd.DataFrame  # a row a class, by number, and a column a domain
    estimated: list[str]  # the domains that have no labels


def recalls_in(study: StudyReader, learner: Learner, domains: Iterable[str]) -> Recalls:
    """A domain that has no confident figure is left out."""
    found = {}
    for domain in domains:
        with suppress(Undefined):
            if not (each := class_report(study, learner, domain)).reason:
                found[domain] = each
    table = {domain: each.classes["recall"] for domain, each in found.items()}
    estimated = [domain for domain, each in found.items() if each.basis == "estimated"]
    return Recalls(pd.DataFrame(table, range(len(learner.classes))), estimated)


def class_table(
    study: StudyReader, learner: Learner, domain: str | None, setting: Setting
) -> pd.DataFrame:
    """One row a class, by number. With no domain, on the sources and between them."""
    found, drift = class_report(study, learner, domain), Drift(learner, setting, to=domain)
    try:
        table = found.classes.assign(
            drift=drift.drift, noise=drift.floor.noise, drifting=drift.found.drifting
        )
        lacking = drift.why_no_floor
    except Undefined as missing:
        table = found.classes.assign(drift=np.nan, noise=np.nan, drifting=False)
        lacking = str(missing)
    reason = " ".join(filter(None, [found.reason, lacking]))
    table.attrs = {"basis": found.basis, "reason": reason or None}
    return table


def shifts_of(learner: Learner) -> list[str]:
    """The built-in shifts that were measured."""
    return sorted({m.images.shift.kind for m in learner.files if m.extraction and m.images.shift})


def along_shift(learner: Learner, kind: str, setting: Setting) -> pd.DataFrame:
    """One row a strength, from 0 up: the shifted images' circuits against the unshifted ones'."""
    shifted = {
        m.images.shift.strength: m.images
        for m in learner.files
        if m.kind == "effects" and m.images.shift and m.images.shift.kind == kind
    }
    if not shifted:
        raise Undefined(f"The shift {kind!r} has not been measured. Add it with --shift {kind}.")
    unshifted = shifted[min(shifted)].replace(shift=None)
    return _along(learner, dict(sorted({0.0: unshifted, **shifted}.items())), setting)


def along_domains(learner: Learner, domains: Sequence[str], setting: Setting) -> pd.DataFrame:
    """One row a domain, in the given order: its circuits against the first one's."""
    return _along(learner, {domain: domain for domain in domains}, setting)


def _along(learner: Learner, steps: Mapping[Any, str | ImageSet], setting: Setting) -> pd.DataFrame:
    start = next(iter(steps.values()))
    rows = [
        {
            "step": step,
            **alignment(similarity_matrix(learner, start, images, setting))._asdict(),
            "accuracy": measured([learner], partial(Learner.accuracy, images=images))[
                "value"
            ].item(),
        }
        for step, images in steps.items()
    ]
    return pd.DataFrame(rows)


def drift_bars(classes: pd.DataFrame) -> go.Figure:
    """`classes` has `class`, `drifting`, `observed` and `noise`, in the order to draw."""
    rows = classes.assign(label=Axis(list(classes["class"])).labels)
    noise = {
        "type": "bar",
        "orientation": "h",
        "name": "noise",
        "x": rows["noise"].tolist(),
        "y": rows["label"].tolist(),
        "marker": {"color": GREY},
        "hovertemplate": "noise %{x:.2f}<extra></extra>",
    }
    bar = noise | {
        "name": "twice the noise",
        "base": rows["noise"].tolist(),
        "marker": {"color": FAINT},
        "hovertemplate": None,
        "hoverinfo": "skip",
    }
    points = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": some["observed"].tolist(),
            "y": some["label"].tolist(),
            "marker": {"symbol": symbol, "color": colour, "size": 11},
            "hovertemplate": "<b>%{y}</b><br>observed drift %{x:.2f}<extra></extra>",
        }
        for name, some, symbol, colour in (
            ("drifts", rows[rows["drifting"]], "triangle-down", VERMILION),
            ("within noise", rows[~rows["drifting"]], "circle", BLUE),
        )
    ]
    return themed(
        [noise, bar, *points],
        barmode="overlay",
        bargap=0.45,
        xaxis={
            "title": {"text": "Drift, half against half"},
            "rangemode": "tozero",
            "fixedrange": True,
        },
        yaxis={"type": "category", "autorange": "reversed", "showgrid": False, "fixedrange": True},
    )


def drift_beside_recall(classes: pd.DataFrame, recalls: Recalls) -> go.Figure:
    """`classes` has `class`, `drift` and `drifting`, by number and in the order to draw."""
    labels, table = Axis(list(classes["class"])).labels, recalls.table.loc[classes.index]
    along = {"type": "bar", "orientation": "h", "y": labels, "showlegend": False}
    drift = along | {
        "x": classes["drift"].tolist(),
        "marker": {"color": [VERMILION if each else GREY for each in classes["drifting"]]},
        "texttemplate": "%{x:.2f}",
        "constraintext": "none",
        "customdata": classes.index.tolist(),
        "hovertemplate": "<b>%{y}</b><br>drift %{x:.2f}<extra></extra>",
    }
    lowest, highest = table.min(axis=1), table.max(axis=1)
    span = along | {"xaxis": "x2", "base": lowest.tolist(), "x": (highest - lowest).tolist()}
    span |= {"width": 0.15, "marker": {"color": FAINT}, "hoverinfo": "skip"}
    names = Axis([name + " (estimated)" * (name in recalls.estimated) for name in table]).labels
    points = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "xaxis": "x2",
            "x": table[domain].tolist(),
            "y": labels,
            "marker": {"color": colour, "symbol": symbol, "size": 9},
            "cliponaxis": False,
            "customdata": classes.index.tolist(),
            "hovertemplate": "<b>%{y}</b><br>recall %{x:.0%}",
        }
        for domain, name, colour, symbol in zip(table, names, cycle(CATEGORIES), cycle(SYMBOLS))
    ]
    axis = {"fixedrange": True, "automargin": True, "showgrid": True, "gridcolor": FAINT}
    recall = {"domain": [0.45, 0.98], "range": [0, 1.02], "tickformat": ".0%", "anchor": "y"}
    return themed(
        [drift, span, *points],
        barmode="overlay",
        bargap=0.3,
        showlegend=True,
        legend={"x": 1, "xanchor": "right"},
        xaxis=axis | {"domain": [0, 0.38], "rangemode": "tozero", "title": {"text": "Drift"}},
        xaxis2=axis | recall | {"title": {"text": "Recall"}},
        yaxis={"type": "category", "autorange": "reversed", "showgrid": False, "fixedrange": True},
    )


def circuit_figure(drift: Drift, shown: Sequence[int], labelled: bool) -> go.Figure:
    """As in the confusion, a row is the images' class and a column is what they resemble."""
    names, titles = drift.learner.classes, ("In one source", "In another")
    if drift.to:
        titles = f"In {drift.to}{'' if labelled else ', as predicted'}", "In the sources"
    axes = (Axis(names, title, shown) for title in titles)
    figure = heatmap(drift.matrix.T, next(axes), next(axes), Shading("similarity"))
    return figure.update_layout(margin_t=4)
