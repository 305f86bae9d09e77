"""What a study knows of CIRL: its ERM twin, what training recorded, and the module ablation.

The charts beside the attention maps: deletion curves, and CIRL's inner workings.
"""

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
from cas_core.settings.tasks import DELETED, Deletion, Values
from cas_core.study.files import read_arrays
from cas_core.study.learner import Learner
from cas_core.study.pools import FoldResults, twins

_HEIGHT = 250


class Twins(NamedTuple):
    cirl: Learner | None
    erm: Learner | None  # trained like `cirl` in all but the objective


def twins_of(fold: FoldResults, learner: Learner) -> Twins:
    """The trained CIRL model that is most like `learner`, and its twin."""
    trained = [each for each in fold.learners if each.trained and each.record.origin != "added"]
    cirl = max(
        (each for each in trained if each.spec.objective == "cirl"),
        key=lambda each: (
            each.id == learner.id,
            sum(ours == theirs for ours, theirs in zip(each.spec, learner.spec, strict=True)),
            sum(_switches(each.spec)),
        ),
        default=None,
    )
    alike = twins(trained, cirl, "objective") if cirl else []
    return Twins(cirl, next((each for each in alike if each.objective == "erm"), None))


def dependence(learner: Learner) -> pd.Series:
    """The validation features' mean squared correlation with each other, by training step."""
    history = training.history if (training := learner.folder.training()) else {}
    if "feature_dependence" not in history:
        raise Undefined(f"The study holds no record of how {learner.id} was trained.")
    return pd.Series(history["feature_dependence"], history["validation_step"])


def correlation(learner: Learner) -> Values:
    """Features of validation images (rows) against those of their mixes (columns)."""
    return _diagnostic(learner, "correlation")


def survival(learner: Learner) -> float:
    """The mean correlation of a feature with itself after the mix."""
    return float(correlation(learner).diagonal().mean())


def mask_scores(learner: Learner) -> Values:
    """How often the mask keeps each feature."""
    if not learner.spec.cirl.mask:
        raise Undefined("This model was trained without the mask.")
    return _diagnostic(learner, "mask_scores")


def ablation(fold: FoldResults, cirl: Learner, setting: Setting) -> pd.DataFrame:
    """`over_seeds` for the models that differ from `cirl` in its modules alone, ERM first."""
    variants = {
        each.id: each
        for each in twins(fold.learners, cirl, "objective", "seed")
        if each.objective == "erm" or (each.objective == "cirl" and _whole(each) == _whole(cirl))
    }
    pool = next(pool for pool in fold.pools if cirl.id in {each.id for each in pool.learners})
    ranked = ranking([pool], setting)
    table = over_seeds(ranked[ranked["learner"].isin(variants)], variants.values())
    table[list(CIRL_MODULES)] = [_switches(variants[each].spec) for each in table["learner"]]
    order = table[list(CIRL_MODULES)].sum(axis=1).argsort(kind="stable")
    return table.iloc[order].reset_index(drop=True)


def untried_modules(ablated: pd.DataFrame) -> list[str]:
    """The modules that no row of an `ablation` leaves out by itself."""
    one_off = ablated[ablated[list(CIRL_MODULES)].sum(axis=1) == len(CIRL_MODULES) - 1]
    return [module for module in CIRL_MODULES if one_off[module].all()]


def _switches(spec: LearnerSpec) -> Sequence[bool]:
    return [spec.objective == "cirl" and getattr(spec.cirl, module) for module in CIRL_MODULES]


def _whole(learner: Learner) -> Cirl:
    """Its settings of CIRL, with every module on."""
    return learner.spec.cirl.model_copy(update=dict.fromkeys(CIRL_MODULES, True))


def _diagnostic(learner: Learner, name: str) -> Values:
    if not learner.folder.diagnostics_path.exists():
        raise Undefined(f"The study holds no record of the features of {learner.id}.")
    return read_arrays(learner.folder.diagnostics_path)[name]


def deletion_chart(curves: Deletion) -> go.Figure:
    """The mean over images. The shaded area is what the map gains on chance."""
    line = {"x": DELETED, "mode": "lines+markers", "hovertemplate": "%{y:.0%} at %{x:.0%} deleted"}
    chance = {"line": {"color": GREY, "dash": "dash"}, "marker": {"symbol": "square", "size": 5}}
    shaded = {"line": {"color": BLUE}, "fill": "tonexty", "fillcolor": "rgba(61,139,217,0.14)"}
    return themed(
        [
            line | chance | {"y": curves.by_chance.mean(axis=0), "name": "Random map"},
            line | shaded | {"y": curves.by_map.mean(axis=0), "name": "Its map"},
        ],
        xaxis=_axis("Image deleted", tickformat=".0%", dtick=0.25, tickangle=0),
        yaxis=_axis("Probability of the class", tickformat=".0%", range=[0, 1.03]),
        height=_HEIGHT + 30,
    )


def movement_chart(moved: Mapping[str, pd.Series], share: float) -> go.Figure:
    """For each model, the share of its attention that has moved, by λ."""
    now = {"type": "line", "x0": share, "x1": share, "y0": 0, "y1": 1, "yref": "paper"}
    return themed(
        _lines(moved, "%{y:.0%} at λ = %{x}"),
        xaxis=_axis("λ, share of the partner's style"),
        yaxis=_axis("Attention moved", rangemode="tozero", **ACCURACY_AXIS),
        shapes=[now | {"line": {"color": GREY, "dash": "dot", "width": 1}}],
        showlegend=True,
        height=_HEIGHT,
    )


def dependence_chart(dependence: Mapping[str, pd.Series]) -> go.Figure:
    return themed(
        _lines(dependence, "%{y:.3f} at step %{x}"),
        xaxis=_axis("Training step"),
        yaxis=_axis("Dependence (0 is best)", rangemode="tozero"),
        showlegend=True,
        height=_HEIGHT,
    )


def correlation_chart(matrix: Values) -> go.Figure:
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
        height=_HEIGHT + 50,
    )


def mask_chart(scores: Values, kappa: float) -> go.Figure:
    order = np.argsort(-scores)
    area = {"y": scores[order], "customdata": order, "fill": "tozeroy", "line": {"color": BLUE}}
    area |= {"name": "Learned mask", "hovertemplate": "Feature %{customdata}: %{y:.0%}"}
    even = {"x": [0, len(scores) - 1], "y": [kappa, kappa], "mode": "lines", "hoverinfo": "skip"}
    even |= {"name": f"Random mask, κ = {kappa:g}", "line": {"color": GREY, "dash": "dash"}}
    return themed(
        [area, even],
        xaxis=_axis("Features, the most kept first"),
        yaxis=_axis("Kept by the mask", tickformat=".0%", range=[0, 1.03]),
        height=_HEIGHT + 50,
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
