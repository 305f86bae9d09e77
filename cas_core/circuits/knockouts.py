"""Knock-outs and sufficiency: switching units off, and what that does to each class.

The network runs in a worker, which the caller reaches through `switch_off`. Sufficiency is ours: a
class's recall and false positives with only its circuit on, beside all units and none.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cas_core.circuits.comparison import Side, units_of
from cas_core.circuits.similarity import circuits_of
from cas_core.display.text import Markup, joined, markup, plotly_text
from cas_core.display.theme import BLUE, DIVERGING, FAINT, GREY, VERMILION, themed
from cas_core.settings.measurements import Setting
from cas_core.settings.tasks import KnockOutAnswers
from cas_core.study.effects import Unit
from cas_core.study.learner import Learner

Cases = tuple[tuple[Unit, ...], ...]  # the units that are off in each
# From a domain, and a set of units for each case, to the logits without them.
SwitchOff = Callable[[str, Cases], KnockOutAnswers]

MOST_CLASSES = 12  # whose rows fit a small figure
_FIXED = {"fixedrange": True, "automargin": True, "ticks": "", "showline": False}


def knock_out(
    learner: Learner, domains: Iterable[str], units: Iterable[Unit], switch_off: SwitchOff
) -> pd.DataFrame:
    """Return each class's recall in each domain with and without units, and its logit's change."""
    cases, tables = ((), tuple(sorted(units))), []
    for domain in domains:
        outcome = switch_off(domain, cases)
        labels, (before, after) = outcome.labels, outcome.rates()
        change = (outcome.logits[1] - outcome.logits[0])[np.arange(len(labels)), labels]
        images = np.bincount(labels, minlength=len(learner.classes))
        table = {
            "domain": domain,
            "class": learner.classes,
            "images": images,
            "before": before.recall,
            "after": after.recall,
            "change": after.recall - before.recall,
            "logit_change": np.bincount(labels, change, len(images)) / np.maximum(images, 1),
        }
        tables.append(pd.DataFrame(table)[images > 0])
    return pd.concat(tables, ignore_index=True)


def sufficiency(
    learner: Learner, sides: Iterable[Side], setting: Setting, switch_off: SwitchOff
) -> pd.DataFrame:
    """Return each circuit's class's rates with all units, with the circuit alone, and with none."""
    rows = []
    for domain, label in sides:
        circuits, index = circuits_of(learner, domain, setting), learner.classes.index(label)
        every = {
            Unit(depth, number)
            for depth, layer in enumerate(circuits.layers)
            for number in range(layer.width)
        }
        off = {"all units": set(), "circuit only": every - units_of(circuits, index)}
        off["no unit"] = every
        outcome = switch_off(domain, tuple(tuple(sorted(units)) for units in off.values()))
        images = int(np.sum(outcome.labels == index))
        rows += [
            (domain, label, case, images, rates.recall[index], rates.false_positive_rate[index])
            for case, rates in zip(off, outcome.rates(), strict=True)
        ]
    columns = ["domain", "class", "on", "images", "recall", "false_positive_rate"]
    return pd.DataFrame(rows, columns=columns)


def knock_out_sentences(knocked_out: pd.DataFrame, studied: Collection[str]) -> Markup:
    """Return what a `knock_out` does to the studied classes, the worst other, and accuracy."""
    is_studied, sentences = knocked_out["class"].isin(studied), []
    for name, rows in knocked_out[is_studied].groupby("class", sort=False):
        courses = Markup(", and ").join(_course(row) for _, row in rows.iterrows())
        sentences.append(markup("The [[recall]] of <b>{}</b> {}.", name, courses))
    # Equal falls from different recalls differ in their last digits.
    falling = knocked_out[~is_studied].round({"change": 9}).query("change < 0")
    if falling.empty:
        sentences.append(markup("No other class falls."))
    else:
        worst = falling.sort_values(["change", "logit_change"]).iloc[0]
        template = "Of the others, <b>{}</b> in {} falls most, from {:.0%} to {:.0%}."
        sentences.append(markup(template, *worst[["class", "domain", "before", "after"]]))
    accuracies = np.average(knocked_out[["before", "after"]], 0, knocked_out["images"])
    before, after = (f"{each:.1%}" for each in accuracies)
    course = f"stays at {before}" if before == after else f"goes from {before} to {after}"
    return joined([*sentences, markup("Accuracy {}.", course)])


def _course(row: pd.Series) -> Markup:
    if not row["change"]:
        template = "stays at {:.0%} in {} (its logit moves by {:+.2g})"
        return markup(template, *row[["before", "domain", "logit_change"]])
    verb = "falls" if row["change"] < 0 else "rises"
    return markup("{} from {:.0%} to {:.0%} in {}", verb, *row[["before", "after", "domain"]])


def effect_map(effects: pd.DataFrame, chosen: list[str]) -> go.Figure:
    """Return a heatmap of a unit's Δ. Of many classes it has the `chosen` and the most moved."""
    size = effects.abs().max().fillna(0).mask(effects.columns.isin(chosen), np.inf)
    shown = effects.loc[:, effects.columns.isin(size.nlargest(MOST_CLASSES).index)].T
    reach = float(np.nan_to_num(shown.abs().max(axis=None))) or 1.0
    rows = [_bold(plotly_text(name, 14), name in chosen) for name in shown.index]
    trace = {
        "type": "heatmap",
        "z": shown.to_numpy(),
        "text": shown.map(lambda x: "" if np.isnan(x) else _short(x, reach)).to_numpy(),
        "texttemplate": "%{text}",
        "textfont": {"size": 11},
        "customdata": [[plotly_text(f"{c} in {d}") for d in shown] for c in shown.index],
        "hovertemplate": "%{customdata}: Δ = %{z:.3g}<extra></extra>",
        "colorscale": DIVERGING,
        "zmin": -1.4 * reach,
        "zmax": 1.4 * reach,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    return themed(
        [trace],
        height=50 + 21 * len(shown),
        margin={"t": 8, "b": 0, "l": 0, "r": 0},
        xaxis=_ticks([plotly_text(name, 12) for name in shown]) | {"side": "bottom"},
        yaxis=_ticks(rows) | {"autorange": "reversed"},
    )


def knock_out_arrows(table: pd.DataFrame) -> go.Figure:
    """Return each class's recall `before` and `after` by domain; of many, those that move most."""
    table = table.assign(change=table["after"] - table["before"])
    moved = table["change"].abs().groupby(table["class"], sort=False).max()
    classes = list(moved.index[moved.index.isin(moved.nlargest(2 * MOST_CLASSES).index)])
    panels = table[table["class"].isin(classes)].groupby("domain", sort=False)
    traces, axes = [], {}
    for panel, (domain, rows) in enumerate(panels):
        y = [classes.index(name) for name in rows["class"]]
        common = {"type": "scatter", "xaxis": f"x{panel + 1}", "showlegend": panel == 0}
        hover = {
            "y": y,
            "customdata": [plotly_text(name) for name in rows["class"]],
            "hovertemplate": "%{customdata}: %{x:.1%}",
        }
        changes = [f"  {100 * x:+.0f}  ".replace("-", "−") if x else "" for x in rows["change"]]
        traces += [
            common
            | {
                "x": np.c_[rows["before"], rows["after"], np.full(len(y), np.nan)].ravel(),
                "y": np.repeat(y, 3),
                "mode": "lines",
                "line": {"color": VERMILION, "width": 2},
                "showlegend": False,
                "hoverinfo": "skip",
            },
            common
            | hover
            | {
                "name": "before",
                "x": rows["before"],
                "mode": "markers",
                "marker": {"symbol": "circle-open", "size": 12, "color": GREY},
            },
            common
            | hover
            | {
                "name": "after (change in points)",
                "x": rows["after"],
                "mode": "markers+text",
                "marker": {"size": 7, "color": VERMILION},
                "text": changes,
                "textposition": np.where(rows["change"] < 0, "middle left", "middle right"),
                "cliponaxis": False,
            },
        ]
        axes[f"xaxis{panel + 1 if panel else ''}"] = _FIXED | {
            "domain": [panel / len(panels) + 0.02, (panel + 1) / len(panels) - 0.02],
            "range": [-0.1, 1.1],
            "tickformat": ".0%",
            "zeroline": False,
            "title": {"text": f"Recall in {plotly_text(domain, 30)}"},
        }
    names = _ticks([plotly_text(name, 22) for name in classes])
    return themed(
        traces,
        height=120 + 26 * len(classes),
        yaxis=names | {"range": [len(classes) - 0.5, -0.5], "showgrid": True, "gridcolor": FAINT},
        **axes,
    )


def sufficiency_bars(table: pd.DataFrame) -> go.Figure:
    """Return recall and false positives in a row for each circuit and each choice of units."""
    labels = [
        f"{plotly_text(row['class'], 18)} in {plotly_text(row['domain'], 18)}: "
        + _bold(row["on"], row["on"] == "circuit only")
        for _, row in table.iterrows()
    ]
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "x": table[column],
            "xaxis": axis,
            "marker": {"color": np.where(table["on"] == "circuit only", BLUE, GREY)},
            "texttemplate": "%{x:.1%}",
            "textposition": "outside",
            "cliponaxis": False,
            "hoverinfo": "skip",
        }
        for column, axis in (("recall", "x"), ("false_positive_rate", "x2"))
    ]
    share = _FIXED | {"range": [0, 1.15], "tickformat": ".0%", "dtick": 0.25}
    return themed(
        traces,
        height=90 + 26 * len(table),
        showlegend=False,
        yaxis=_ticks(labels) | {"autorange": "reversed"},
        xaxis=share | {"domain": [0, 0.48], "title": {"text": "Recall (higher is better)"}},
        xaxis2=share
        | {"domain": [0.52, 1], "title": {"text": "False positives (lower is better)"}},
    )


def _ticks(labels: list[str]) -> dict[str, Any]:
    """Return an axis by position: shortened names may coincide, and `1` would be a number."""
    return _FIXED | {"tickvals": list(range(len(labels))), "ticktext": labels, "showgrid": False}


def _bold(text: str, bold: bool) -> str:
    return f"<b>{text}</b>" if bold else text


def _short(value: float, largest: float) -> str:
    """Return a value with as many decimals as give the largest value two digits."""
    decimals = max(0, 1 - int(np.floor(np.log10(largest))))
    return f"{round(value, decimals) + 0:.{decimals}f}".replace("-", "−")
