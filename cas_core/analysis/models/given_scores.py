"""Scores that were computed elsewhere: a table with the column `learner`, and a column a score."""

import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cas_core.analysis.models.scores import SCORES
from cas_core.data.numbers import numbers_in
from cas_core.data.sheets import read_columns
from cas_core.errors import CasError
from cas_core.study.reader import StudyReader

_UNNAMED = re.compile(r"column \d+|Unnamed: \d+")  # such as the row numbers that pandas writes


class GivenScores(NamedTuple):
    values: pd.DataFrame  # by model id and score; higher is better
    ignored: list[str]  # the columns that hold no score


def read_scores(study: StudyReader, file: Path) -> GivenScores:
    cells = read_columns(file, "learner")
    ids = pd.Series([_id(study, file, *row) for row in cells["learner"].items()], cells.index)
    headings, columns = cells.columns[1:], {}
    numbers = numbers_in(cells[[x for x in headings if not _UNNAMED.fullmatch(x)]], file.name)
    for heading, values in numbers.items():
        known = pd.DataFrame({"id": ids, "value": values}).dropna().drop_duplicates()
        if (again := known["id"].duplicated()).any():
            line = again.idxmax()
            raise CasError(f"{file.name}, line {line}: {ids[line]} has a second {heading!r}.")
        name = f"{heading} (given)" if heading in SCORES else heading
        columns[name] = known.set_index("id")["value"]
    if not columns:
        raise CasError(f"{file.name} holds no score. Give each a named column of numbers.")
    return GivenScores(pd.DataFrame(columns), [x for x in headings if x not in numbers])


def _id(study: StudyReader, file: Path, line: int, typed: str) -> str:
    try:
        if not typed:
            raise CasError("The row names no model. `cas rank --json` lists their ids.")
        return study.learner(typed).id
    except CasError as mistake:
        raise CasError(f"{file.name}, line {line}: {mistake}") from mistake
