"""A column of numbers as spreadsheets write them: 1,234.5 or 1.234,5, with % or a typeset minus."""

import re

import numpy as np
import pandas as pd

from cas_core.errors import CasError

_MISSING = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
_TIDY = str.maketrans({"−": "-"} | dict.fromkeys(" \u00a0\u202f'’"))


def numbers_in(cells: pd.Series, file: str) -> pd.Series | None:
    """NaN where a cell is left open; None for a column of words. `cells` are by line number."""
    filled = cells[~cells.str.casefold().isin(_MISSING)]
    points, commas = (_read(filled, *marks) for marks in (".,", ",."))
    if len(filled) and points.isna().all() and commas.isna().all():
        return None
    whole = [each for each in (points, commas) if each.notna().all()]
    if not whole:
        line = max(points, commas, key=pd.Series.count).isna().idxmax()
        raise CasError(
            f"{file}, line {line}: {cells[line]!r} under {cells.name!r} is no number, or is "
            "written unlike the others."
        )
    doubtful = filled.str.contains(",")
    if len(whole) == 2 and doubtful.any() and not points.rank().equals(commas.rank()):
        line = doubtful.idxmax()
        raise CasError(
            f"{file}, line {line}: the comma of {cells[line]!r} under {cells.name!r} may mark "
            "decimals or thousands. Save the numbers as in 1234.5."
        )
    return whole[0].reindex(cells.index)


def _read(cells: pd.Series, decimal: str, thousands: str) -> pd.Series:
    digits = rf"[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|\d*"
    form = re.compile(
        rf"([+-]?(?=[{decimal}]?\d)(?:{digits})(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?)(%?)"
    )

    def number(cell: str) -> float:
        if not (found := form.fullmatch(cell.translate(_TIDY))):
            return np.nan
        value = float(found[1].replace(thousands, "").replace(decimal, "."))
        return value / 100 if found[2] else value

    return pd.Series([number(cell) for cell in cells], cells.index, float)
