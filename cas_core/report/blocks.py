"""The report's building blocks: tables, figures, and a menu that switches between figures."""

import json
from collections.abc import Iterable, Mapping, Sequence

import networkx as nx
import pandas as pd
import plotly.graph_objects as go

from cas_core.figures.circuit_scene import Emphasis, scene
from cas_core.report.markup import Markup, joined, markup


def table(columns: Mapping[str, str], rows: Iterable[Sequence[object]]) -> Markup:
    """`columns` maps a heading's template to the format of its numbers, or to "" for text."""

    def cell(tag: str, form: str, content: object) -> Markup:
        kind = ' class="number"' if form else ""
        return markup(f"<{tag}{kind}>{{}}</{tag}>", content)

    def shown(value: object, form: str) -> object:
        return "–" if pd.isna(value) else format(value, form) if form else value

    head = joined(cell("th", form, markup(title)) for title, form in columns.items())
    lines = (zip(columns.values(), row, strict=True) for row in rows)
    cells = (joined(cell("td", form, shown(value, form)) for form, value in line) for line in lines)
    body = joined(markup("<tr>{}</tr>", line) for line in cells)
    template = (
        '<div class="cas-table"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>'
    )
    return markup(template, head, body)


def plot(figure: go.Figure, height: int) -> Markup:
    return _drawing("plot", figure.to_json(), height)


def circuit(graph: nx.DiGraph, emphasis: Emphasis, height: int) -> Markup:
    return _drawing("graph", json.dumps(scene(graph, emphasis)), height)


def caption(template: str, *values: object) -> Markup:
    return markup(f'<p class="remark">{template}</p>', *values)


def beside(*parts: Markup) -> Markup:
    return markup('<div class="beside">{}</div>', joined(markup("<div>{}</div>", p) for p in parts))


def switch(label: str, panels: Mapping[str, Markup]) -> Markup:
    """A menu that shows one panel at a time."""
    options = joined(markup("<option>{}</option>", name) for name in panels)
    parts = joined(
        markup("<div{}>{}</div>", " hidden" * bool(place), panel)
        for place, panel in enumerate(panels.values())
    )
    template = '<div class="switch"><label>{} <select>{}</select></label>{}</div>'
    return markup(template, label, options, parts)


def _drawing(kind: str, content: str, height: int) -> Markup:
    """`report.js` draws it. As an attribute, the JSON is escaped like any other text."""
    template = '<div class="{}" style="height:{}px" data-drawing="{}"></div>'
    return markup(template, kind, height, content)
