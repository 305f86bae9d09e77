"""How CAS and its companions change along K, ε, r and the kernel, as in the CAS paper's ablations.

Everything here reads source domains alone. Work is split into steps, so that a page can loop over
them behind a progress bar.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cas_core.circuits.drift import Drift
from cas_core.circuits.kernels.registry import estimated_seconds
from cas_core.circuits.noise import separation, signal_to_noise
from cas_core.circuits.similarity import (
    circuits_of,
    similarity_matrix,
    source_alignment,
    split_cells,
)
from cas_core.display.theme import ACCURACY_AXIS, BLUE, FAINT, GREEN, GREY, ORANGE, PURPLE, themed
from cas_core.errors import Undefined
from cas_core.metrics import spearman
from cas_core.settings.measurements import Setting
from cas_core.study.folders import StudyFolder
from cas_core.study.learner import Learner, extent
from cas_core.study.pools import FoldResults, by_ratio, spread

Slider = Literal["k", "epsilon", "r"]

# Round values over the ranges that the paper tries.
_KS = (2, 5, 10, 15, 20, 30, 45, 60, 80, 120, 164)
_EPSILONS = (1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
MOST_RANKED = 12  # models behind rank stability: each costs a CAS at every point

# Each panel's title and axis, and the column, name, colour and dash of each of its lines.
_PANELS: list[tuple[str, dict[str, Any], list[tuple[str, str, str, str]]]] = [
    (
        "CAS and its terms",
        {"rangemode": "tozero"},
        [
            ("cas", "CAS", BLUE, "solid"),
            ("same_class", "same class", GREEN, "dash"),
            ("other_class", "other class", ORANGE, "dot"),
        ],
    ),
    (
        "Circuit size",
        {"type": "log", "dtick": 1},
        [("edges", "edges", PURPLE, "solid"), ("units", "units", GREY, "dash")],
    ),
    ("Signal-to-noise", {"rangemode": "tozero"}, [("signal_to_noise", "ratio", BLUE, "solid")]),
    ("Rank stability", {"range": [-1.08, 1.08]}, [("rank_stability", "ρ", BLUE, "solid")]),
    ("Source accuracy", ACCURACY_AXIS, [("source_accuracy", "accuracy", BLUE, "solid")]),
]


class CurvePoint(NamedTuple):
    """One point of a curve."""

    value: float  # of the slider
    learner: Learner
    setting: Setting


def measured_ks(learner: Learner, setting: Setting) -> list[int]:
    """Return round values of K, up to the largest that was measured."""
    stored = extent(learner, learner.fold.sources[0], setting)
    largest = stored.k_max or stored.widest
    return [*(k for k in _KS if k < 0.9 * largest), largest]


def steps_along(
    slider: Slider, fold: FoldResults, learner: Learner, setting: Setting
) -> list[CurvePoint]:
    """Return the points along a slider, the present one among them. Each r is another model."""
    if slider == "r":
        twins = by_ratio(fold, learner)
        if not twins:
            raise Undefined("This model has no adapters, and so no r.")
        return [CurvePoint(ratio, twins[ratio], setting) for ratio in sorted(twins)]
    usual = measured_ks(learner, setting) if slider == "k" else _EPSILONS
    values = sorted({*usual, getattr(setting, slider)})
    return [CurvePoint(value, learner, setting.replace(**{slider: value})) for value in values]


def curve_table(
    slider: Slider,
    fold: FoldResults,
    learner: Learner,
    setting: Setting,
    steps: Iterable[CurvePoint],
) -> pd.DataFrame:
    """Return a row for each step, with the `reason` for any number that it lacks.

    Rank stability is Spearman's ρ between the pool's order at the step and its order now.
    """
    ranked, rows = spread(fold.pool_of(learner).learners, MOST_RANKED), []
    for step in steps:
        row: dict[str, Any] = {slider: step.value} | _numbers_at(step.learner, step.setting)
        moved: list[Learner | None] = list(ranked)
        if slider == "r":
            moved = [by_ratio(fold, each).get(int(step.value)) for each in ranked]
            with suppress(Undefined):  # only r changes the classifier
                row["source_accuracy"] = step.learner.source_accuracy()
        with suppress(Undefined):
            now, there = _scores(ranked, setting), _scores(moved, step.setting)
            row["rank_stability"] = spearman(now, there).rho
        rows.append(row)
    return pd.DataFrame(rows)


def _numbers_at(learner: Learner, setting: Setting) -> dict[str, Any]:
    numbers: dict[str, Any] = {"reason": None}
    try:
        numbers |= source_alignment(learner, setting)._asdict()
        circuits = [circuits_of(learner, source, setting) for source in learner.fold.sources]
        numbers["units"] = np.mean([each.node_counts for each in circuits])
        numbers["edges"] = np.mean([each.edge_counts for each in circuits])
        drift = Drift(learner, setting)
        if drift.why_no_floor:
            raise Undefined(drift.why_no_floor)
        numbers["signal_to_noise"] = signal_to_noise(drift.floor)
    except Undefined as missing:
        numbers["reason"] = str(missing)
    return numbers


def _scores(learners: Iterable[Learner | None], setting: Setting) -> list[float]:
    """Return each model's CAS, or NaN where there is no model or no CAS."""
    scores = []
    for learner in learners:
        try:
            scores.append(source_alignment(learner, setting).cas if learner else np.nan)
        except Undefined:
            scores.append(np.nan)
    return scores


def curve_figure(table: pd.DataFrame, current: float, symbol: str) -> go.Figure:
    """Return a `curve_table` as panels. A point's `customdata` is its value of the slider."""
    values = table.iloc[:, 0].tolist()
    panels = [panel for panel in _PANELS if panel[2][0][0] in table]
    if not panels:
        raise Undefined(table["reason"].iloc[0])
    # The steps of ε and r are ratios, and ε may be 0, so they are spaced evenly.
    x = values if symbol == "K" else list(range(len(values)))
    figure = themed([], height=310, legend={"yref": "container", "y": 0}).set_subplots(
        cols=len(panels),
        subplot_titles=[title for title, _, _ in panels],
        horizontal_spacing=0.06,
    )
    for place, (_, axis, lines) in enumerate(panels, start=1):
        for column, name, colour, dash in lines:
            figure.add_scatter(
                x=x,
                y=table[column],
                name=name,
                showlegend=len(lines) > 1,
                mode="lines+markers",
                line={"color": colour, "dash": dash},
                customdata=values,
                hovertemplate=f"{symbol} = %{{customdata}}: %{{y:.3~r}}",
                row=1,
                col=place,
            )
        figure.update_yaxes(axis | {"fixedrange": True, "gridcolor": FAINT}, col=place)
    figure.update_annotations(font_size=13).update_xaxes(title_text=symbol, fixedrange=True)
    if symbol != "K":
        figure.update_xaxes(tickvals=x, ticktext=[f"{value:g}" for value in values])
    if current in values:
        figure.add_vline(x[values.index(current)], line={"color": GREY, "width": 1})
    return figure


def kernel_numbers(learner: Learner, setting: Setting) -> Mapping[str, float]:
    """Return CAS, and how well the setting's kernel sets S's same-class cells apart.

    Separation is 1 for every kernel that never errs. The gap, in deviations, still orders those.
    """
    numbers = source_alignment(learner, setting)._asdict()
    matrices = [similarity_matrix(learner, *pair, setting) for pair in learner.source_pairs]
    same, other = map(np.concatenate, zip(*map(split_cells, matrices), strict=True))
    deviation = np.sqrt((same.var() + other.var()) / 2)
    numbers["separation"] = float(np.mean([separation(each) for each in matrices]))
    numbers["gap"] = float((same.mean() - other.mean()) / deviation) if deviation else np.nan
    return numbers


def kernel_seconds(learner: Learner, setting: Setting) -> float:
    """Return roughly how long `kernel_numbers` takes."""
    circuits = circuits_of(learner, learner.fold.sources[0], setting)
    return len(learner.source_pairs) * estimated_seconds(setting.kernel, circuits, circuits)


def save_default(study: StudyFolder, setting: Setting) -> None:
    """Make a setting the study's default. The kind of unit is no part of that."""
    study.edit(lambda edits: setattr(edits, "default_setting", setting.replace(units="adapter")))


def rank_command(study: str, target: str, setting: Setting) -> str:
    """Return the command that prints this ranking, whatever the study's default becomes."""
    flags = {"target": target, **setting.model_dump(exclude={"units"})}
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    return shlex.join(["cas", "rank", study, *words])
