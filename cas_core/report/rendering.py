"""Fills in the Jinja files of `templates/`, in which `[[term]]` works as it does in `markup`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.ext import Extension

from cas_core.figures.urls import jpeg_url
from cas_core.report.markup import Markup, counted, explained, listed, markup, message

PLOT_CONFIG = Path(__file__).with_name("plot_config.js").read_text(encoding="utf-8")


class _Terms(Extension):
    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return explained(source)


_templates = Environment(
    loader=PackageLoader("cas_core.report"),
    extensions=[_Terms],
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.tests["missing"] = pd.isna
_templates.filters |= {
    "counted": counted,
    "jpeg_url": jpeg_url,
    "listed": listed,
    "markup": markup,
    "message": message,
    "quoted": quote,
    "number": lambda value, form: "–" if pd.isna(value) else format(value, form),
}


def render(template: str, **values: Any) -> Markup:
    return Markup(_templates.get_template(template).render(values))


def table(columns: Mapping[str, str], rows: Iterable[Sequence[object]]) -> Markup:
    """`columns` maps a heading's template to the format of its numbers, or to "" for text."""
    lines = [list(zip(row, columns.values(), strict=True)) for row in rows]
    return render("table.html", columns=columns, lines=lines)
