"""What commands print: tables for people and JSON for programs, with notes on standard error."""

import io
import json
import math
import sys
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def escape_unprintable() -> None:
    """Print a character's code where the output's encoding lacks it, as Windows' may."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def note(message: str) -> None:
    """Print a line on standard error, where it never gets into JSON."""
    print(message, file=sys.stderr)


def print_json(value: Any) -> None:
    """Print a value as JSON. Tables become lists of rows, and NaN becomes null."""
    escaped = (sys.stdout.encoding or "utf-8").lower() != "utf-8"
    print(json.dumps(_plain(value), ensure_ascii=escaped, allow_nan=False, indent=1))


def print_table(frame: pd.DataFrame, title: str = "") -> None:
    """Print a table whole. Names are `Text`, so that rich finds no markup in them."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name, column in frame.items():
        numeric = pd.api.types.is_numeric_dtype(column)
        table.add_column(Text(str(name)), justify="right" if numeric else "left")
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(_cell(value)) for value in row))
    console = Console(width=100_000)
    if title:
        console.print(Text(title, style="bold"))
    console.print(table)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if value is pd.NA or (isinstance(value, float) and math.isnan(value)) else value
