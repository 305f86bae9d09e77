"""What maps amount to: how far a style moves them, how faithful they are, what a unit adds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from cas_core.analysis.attention.map_columns import Column
from cas_core.analysis.attention.map_sheet import Sheet
from cas_core.metrics.attention import Deletion, gap


class Movement(NamedTuple):
    shares: list[float]  # for each column, the mean share of its attention that moved
    differs: bool  # whether the gap between the first two columns stands clear of chance


class UnitEffect(NamedTuple):
    helps: bool  # on average
    images: int  # on which its effect has that sign; 0 if it has none anywhere
    by_domain: dict[str, float]  # its mean effect


def movement(plain: Sheet, mixed: Sheet) -> Movement:
    moved = mixed.moved_from(plain)
    return Movement(moved.mean(axis=1).tolist(), len(moved) > 1 and gap(moved[0] - moved[1]).clear)


def movement_curves(sheets: Mapping[float, Sheet]) -> pd.DataFrame:
    """From the sheets at each share of a mix, 0 among them: a row a share, and a column a model."""
    plain = sheets[0]
    rows = [movement(plain, sheet).shares for sheet in sheets.values()]
    return pd.DataFrame(rows, list(sheets), [column.title for column in plain.columns])


def faithfulness(columns: Sequence[Column], curves: Sequence[Deletion]) -> pd.DataFrame:
    """One row a column: the areas under its deletion curves, and their gap with its interval."""
    rows = []
    for column, each in zip(columns, curves, strict=True):
        by_map, by_chance = each.areas
        lead = gap(by_chance - by_map)
        rows.append((column.title, by_map.mean(), by_chance.mean(), *lead, lead.mean > lead.margin))
    return pd.DataFrame(rows, columns=["maps", "area", "random_area", "gap", "margin", "faithful"])


def unit_effect(sheet: Sheet) -> UnitEffect:
    """Of the unit in the sheet's last column."""
    effects = sheet.effects(-1)
    helps = bool(effects.mean() > 0)
    means = pd.Series(effects).groupby([x.domain for x in sheet.pictures], sort=False).mean()
    return UnitEffect(helps, int((effects > 0 if helps else effects < 0).sum()), means.to_dict())


def shared_attention(sheet: Sheet, first: int, second: int) -> float:
    return float(sheet.overlaps(first, second).mean())


def agreed_pictures(sheet: Sheet) -> int:
    """The number of pictures that every column takes for the same class."""
    return sum(len(set(names)) == 1 for names in zip(*sheet.predicted, strict=True))
