"""CIRL beside its ERM twin: what training recorded of its three modules, and their ablation.

The figures follow CIRL's paper (Lv et al., CVPR 2022): the features' independence over training,
their correlation across a Fourier mix, the adversarial mask, and accuracy with each module off.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cas_core.display.text import plotly_text
from cas_core.display.theme import ACCURACY_AXIS, BLUE, CATEGORIES, DIVERGING, GREY, SYMBOLS, themed
from cas_core.errors import Undefined
from cas_core.ranking.table import over_seeds, ranking
from cas_core.settings.measurements import Setting
from cas_core.settings.models import CIRL_MODULES, Cirl, LearnerSpec
from cas_core.settings.tasks import Values
from cas_core.study.files import read_arrays
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults, twins

_LINES_HEIGHT = 250
_FEATURES_HEIGHT = 300


class Twins(NamedTuple):
    """A CIRL model, and the ERM model that was trained like it in all but the objective."""

    cirl: Learner | None
    erm: Learner | None

    @property
    def ids(self) -> list[str]:
        """Return the ids of those that exist, CIRL's first."""
        return [each.id for each in (self.cirl, self.erm) if each]


def twins_of(fold: FoldResults, learner: Learner) -> Twins:
    """Return the fold's trained CIRL model that is most like `learner`, with its ERM twin."""

    def likeness(other: Learner) -> tuple[bool, int, int]:
        settings = zip(other.spec, learner.spec, strict=True)
        shared = sum(ours == theirs for ours, theirs in settings)
        return other.id == learner.id, shared, sum(_modules_on(other.spec))

    trained = [each for each in fold.learners if each.trained and not each.record.added]
    cirl = max((each for each in trained if each.objective == "cirl"), key=likeness, default=None)
    if cirl is None:
        return Twins(None, None)
    alike = twins(trained, cirl, "objective")
    return Twins(cirl, next((each for each in alike if each.objective == "erm"), None))


def dependence(learner: Learner) -> pd.Series:
    """Return the mean squared correlation between different features, by training step."""
    training = learner.folder.training()
    history = training.history if training else {}
    if "feature_dependence" not in history:
        raise Undefined(f"The study holds no record of how {learner.id} was trained.")
    return pd.Series(history["feature_dependence"], history["validation_step"])


def correlation(learner: Learner) -> Values:
    """Return the correlations of validation images' features (rows) with their mixes' (columns)."""
    return _diagnostic(learner, "correlation")


def survival(learner: Learner) -> float:
    """Return the mean correlation of a feature with itself after the mix."""
    return float(correlation(learner).diagonal().mean())


def mask_scores(learner: Learner) -> Values:
    """Return the share of validation images on which the mask keeps each feature."""
    if not learner.spec.cirl.mask:
        raise Undefined("This model was trained without the mask.")
    return _diagnostic(learner, "mask_scores")


def ablation(fold: FoldResults, cirl: Learner, setting: Setting) -> pd.DataFrame:
    """Return a row for each variant of `cirl` with other modules on, over seeds, and ERM first."""
    whole = _all_on(cirl)
    variants = {
        each.id: each
        for each in twins(fold.learners, cirl, "objective", "seed")
        if each.objective == "erm" or (each.objective == "cirl" and _all_on(each) == whole)
    }
    pool = next(pool for pool in fold.pools if cirl.id in {each.id for each in pool.learners})
    ranked = ranking([pool], setting)
    table = over_seeds(ranked[ranked["learner"].isin(variants)], variants.values())
    table[list(CIRL_MODULES)] = [_modules_on(variants[each].spec) for each in table["learner"]]
    order = table[list(CIRL_MODULES)].sum(axis=1).argsort(kind="stable")
    return table.iloc[order].reset_index(drop=True)


def untried_modules(ablated: pd.DataFrame) -> list[str]:
    """Return the modules that no row of an `ablation` leaves out by itself."""
    one_off = ablated[ablated[list(CIRL_MODULES)].sum(axis=1) == len(CIRL_MODULES) - 1]
    return [module for module in CIRL_MODULES if one_off[module].all()]


def _modules_on(spec: LearnerSpec) -> Sequence[bool]:
    return [spec.objective == "cirl" and getattr(spec.cirl, module) for module in CIRL_MODULES]


def _all_on(learner: Learner) -> Cirl:
    """Return the model's settings of CIRL with every module switched on."""
    return learner.spec.cirl.model_copy(update=dict.fromkeys(CIRL_MODULES, True))


def _diagnostic(learner: Learner, name: str) -> Values:
    if not learner.folder.diagnostics_path.exists():
        raise Undefined(f"The study holds no record of the features of {learner.id}.")
    return read_arrays(learner.folder.diagnostics_path)[name]


def movement_chart(moved: Mapping[str, pd.Series], share: float) -> go.Figure:
    """Return a chart of how much of each model's attention moves, by λ, with `share` marked."""
    now = {"type": "line", "x0": share, "x1": share, "y0": 0, "y1": 1, "yref": "paper"}
    return themed(
        _lines(moved, "%{y:.0%} at λ = %{x}"),
        xaxis=_axis("λ, share of the partner's style"),
        yaxis=_axis("Attention moved", rangemode="tozero", **ACCURACY_AXIS),
        shapes=[now | {"line": {"color": GREY, "dash": "dot", "width": 1}}],
        showlegend=True,
        height=_LINES_HEIGHT,
    )


def dependence_chart(by_model: Mapping[str, pd.Series]) -> go.Figure:
    """Return a chart of each model's `dependence` over training."""
    return themed(
        _lines(by_model, "%{y:.3f} at step %{x}"),
        xaxis=_axis("Training step"),
        yaxis=_axis("Dependence (0 is best)", rangemode="tozero"),
        showlegend=True,
        height=_LINES_HEIGHT,
    )


def correlation_chart(matrix: Values) -> go.Figure:
    """Return a heatmap of a `correlation` matrix."""
    cells = {"type": "heatmap", "z": matrix, "zmin": -1, "zmax": 1, "colorscale": DIVERGING}
    cells["colorbar"] = {"thickness": 10, "outlinewidth": 0, "tickvals": [-1, 0, 1]}
    cells["hovertemplate"] = "Feature %{y} with %{x} of the mix: %{z:.2f}<extra></extra>"
    return themed(
        [cells],
        xaxis=_axis(
            "Feature of the mix", showgrid=False, constrain="domain", constraintoward="right"
        ),
        yaxis=_axis(
            "Feature of the image",
            showgrid=False,
            autorange="reversed",
            scaleanchor="x",
            constrain="domain",
        ),
        margin={"t": 8},
        height=_FEATURES_HEIGHT,
    )


def mask_chart(scores: Values, kappa: float) -> go.Figure:
    """Return a chart of the sorted `mask_scores`, beside a random mask that keeps `kappa`."""
    order = np.argsort(-scores)
    area = {"y": scores[order], "customdata": order, "fill": "tozeroy", "line": {"color": BLUE}}
    area |= {"name": "Learned mask", "hovertemplate": "Feature %{customdata}: %{y:.0%}"}
    even = {"x": [0, len(scores) - 1], "y": [kappa, kappa], "mode": "lines", "hoverinfo": "skip"}
    even |= {"name": f"Random mask, κ = {kappa:g}", "line": {"color": GREY, "dash": "dash"}}
    return themed(
        [area, even],
        xaxis=_axis("Features, the most kept first"),
        yaxis=_axis("Kept by the mask", tickformat=".0%", range=[0, 1.03]),
        height=_FEATURES_HEIGHT,
    )


def _lines(series: Mapping[str, pd.Series], hover: str) -> list[dict[str, Any]]:
    return [
        {
            "x": values.index,
            "y": values.to_numpy(),
            "name": plotly_text(name),
            "mode": "lines+markers",
            "line": {"color": colour},
            "marker": {"symbol": symbol},
            "hovertemplate": hover,
        }
        for (name, values), colour, symbol in zip(series.items(), CATEGORIES, SYMBOLS, strict=False)
    ]


def _axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 6}, "fixedrange": True, **options}
