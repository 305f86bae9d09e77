"""Tables for a paper. Every cell is text: nothing in one is read as a command."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

_SIGNS = {sign: "\\" + sign for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    # The default font has other glyphs in these places.
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # At the start of a row, they would belong to the command that ends the last.
    "[": "{[}",
    "*": "{*}",
    "ρ": r"$\rho$",
    "±": r"$\pm$",
    "·": r"$\cdot$",
    "†": r"\dag{}",
    "–": "--",
}
_SPECIAL = re.compile("|".join(map(re.escape, _SIGNS)))
_BLANK = re.compile(r"[\s\x00-\x1f\x7f]+")
_LIGATURE = re.compile(r"-(?=-)")


def tabular(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A `booktabs` table, with names in its first column and figures in the others."""
    opening = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule"]
    lines = [_line(header), r"\midrule", *map(_line, rows)]
    return "\n".join([*opening, *lines, r"\bottomrule", r"\end{tabular}", ""])


def latex_table(scores: pd.DataFrame) -> str:
    """The back-test's summary."""
    rows = (
        [str(name), *("–" if pd.isna(value) else f"{value:.3f}" for value in row)]
        for name, row in scores.iterrows()
    )
    return tabular(["Score", *map(str, scores.columns)], rows)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(map(_text, cells)) + r" \\"


def _text(cell: str) -> str:
    escaped = (
        _SPECIAL.sub(lambda sign: _SIGNS[sign[0]], part)
        for part in _LIGATURE.split(_BLANK.sub(" ", cell))
    )
    return "-{}".join(escaped)
