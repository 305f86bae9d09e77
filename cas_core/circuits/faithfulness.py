"""Faithfulness: how often circuits of K units alone give the whole model's answer. It is ours.

For the head's units, each class's logit is computed from its own circuit, with every other unit
at its mean on the sources. Adapter units lie deeper, so the network runs with every adapter unit
off that is in no class's circuit. No label is needed either way.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cas_core.circuits.head_units import HeadUnits, UnitValues
from cas_core.circuits.similarity import circuits_of
from cas_core.circuits.tuning import measured_ks
from cas_core.display.text import plotly_text
from cas_core.display.theme import CATEGORIES, GREY, themed
from cas_core.settings.measurements import Setting
from cas_core.settings.tasks import KnockOut
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader
from cas_core.workers import address_of, ask

FAITHFUL = 0.9  # of the answers. The rest are mostly images on which the whole model is torn
_SIZES = 24  # values of K that are tried, spaced evenly in their logarithm
_MOST_IMAGES = 1000  # they give the share to about two points
_IMAGES_RUN = 100  # of each source, for adapters: each K costs a pass of the network


def faithfulness(head: HeadUnits, images: UnitValues) -> pd.Series:
    """Return the share of these images on which the head's circuits agree with the model, by K."""
    images = images.select(np.argsort(images.ids)[:_MOST_IMAGES])
    answers, agreement = images.logits.argmax(axis=1), {}
    for k in np.unique(np.geomspace(1, len(head.ids), _SIZES).round()).astype(int).tolist():
        agreement[k] = np.mean(head.circuit_logits(images, k).argmax(axis=1) == answers)
    return pd.Series(agreement)


@cached()
def adapter_faithfulness(study: StudyReader, learner: Learner, setting: Setting) -> pd.Series:
    """Return the same for the scored units on the sources, from K = 0 up. A worker runs them."""
    ks, curves = measured_ks(learner, setting), []
    images_a_class = max(1, _IMAGES_RUN // len(learner.classes))
    for source in learner.fold.sources:
        off = [_outside_circuits(learner, source, setting, k) for k in (0, *ks)]
        model = address_of(study, learner)
        request = KnockOut(model, source, [(), *off], images_a_class=images_a_class)
        whole, *alone = ask(request).logits.argmax(axis=2)
        curves.append(np.mean(alone == whole, axis=1))
    return pd.Series(np.mean(curves, axis=0), [0, *ks])


def _outside_circuits(
    learner: Learner, domain: str, setting: Setting, k: int
) -> list[tuple[int, int]]:
    circuits = circuits_of(learner, domain, setting.replace(k=max(k, 1)))
    return [
        (depth, number)
        for depth, (layer, units) in enumerate(zip(circuits.layers, circuits.units, strict=True))
        for number in np.setdiff1d(np.arange(layer.width), units[:, :k]).tolist()
    ]


def smallest_faithful(curve: pd.Series) -> int | None:
    """Return the smallest K of a faithfulness curve that is faithful, if any is."""
    return next((int(k) for k in curve.index[curve >= FAITHFUL]), None)


def faithfulness_figure(curves: Mapping[str, Mapping[str, pd.Series]], k: int) -> go.Figure:
    """Return the curves of each kind of unit on each set of images, with the present K marked.

    The first set of images has a solid line. A point's `customdata` is its K.
    """
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": plotly_text(f"{kind} in {images}", 32),
            "x": curve.index[curve.index > 0],
            "y": curve[curve.index > 0],
            "customdata": curve.index[curve.index > 0],
            "line": {"color": colour, "dash": dash, "width": 2},
            "hovertemplate": "K = %{x}: %{y:.0%}",
        }
        for (kind, by_images), colour in zip(curves.items(), CATEGORIES, strict=False)
        for (images, curve), dash in zip(by_images.items(), ("solid", "dot"), strict=False)
    ]
    thin = {"color": GREY, "width": 1}
    axis = {"type": "log", "tickvals": [1, 3, 10, 30, 100, 300, 1000], "fixedrange": True}
    figure = themed(
        traces,
        showlegend=True,
        legend={"font": {"size": 11}, "x": 1, "xanchor": "right", "y": 0, "orientation": "v"},
        margin={"t": 8},
        xaxis=axis | {"title": {"text": "K", "standoff": 2}},
        yaxis={"range": [0, 1.03], "tickformat": ".0%", "fixedrange": True},
    )
    return figure.add_hline(FAITHFUL, line=thin | {"dash": "dash"}).add_vline(k, line=thin)
