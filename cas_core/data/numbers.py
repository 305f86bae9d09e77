"""Columns of numbers as spreadsheets write them: 1,234.5 or 1.234,5, with % or a typeset minus."""

import re

import numpy as np
import pandas as pd

from cas_core.errors import CasError

_MISSING = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
_TIDY = str.maketrans({"−": "-"} | dict.fromkeys(" \u00a0\u202f'’"))


def numbers_in(cells: pd.DataFrame, file: str) -> pd.DataFrame:
    """The columns that hold numbers, with NaN where a cell is left open. Rows go by line number.

    A column that reads either way, as 1.500 does, takes the decimal mark of the other columns.
    """
    readings = {name: _readings(cells[name], file) for name in cells}
    certain = {mark for found in readings.values() if len(found) == 1 for mark in found}
    columns = {}
    for name, found in readings.items():
        if likely := [found[mark] for mark in found if mark in certain] or [*found.values()]:
            doubtful = cells[name].str.contains(",")
            if doubtful.any() and not likely[0].rank().equals(likely[-1].rank()):
                line = doubtful.idxmax()
                raise CasError(
                    f"{file}, line {line}: the comma of {cells[name][line]!r} under {name!r} may "
                    "mark decimals or thousands. Save the numbers as in 1234.5."
                )
            columns[name] = likely[0]
    return pd.DataFrame(columns, cells.index)


def _readings(cells: pd.Series, file: str) -> dict[str, pd.Series]:
    """The column's numbers, under each decimal mark that reads them all. Words have none."""
    filled = cells[~cells.str.casefold().isin(_MISSING)]
    tried = {".": _read(filled, ".", ","), ",": _read(filled, ",", ".")}
    best = max(tried.values(), key=pd.Series.count)
    if not best.count():
        return {}
    if best.hasnans:
        line = best.isna().idxmax()
        raise CasError(
            f"{file}, line {line}: {cells[line]!r} under {cells.name!r} is no number, or is "
            "written unlike the others."
        )
    return {mark: values for mark, values in tried.items() if not values.hasnans}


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
