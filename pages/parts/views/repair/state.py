"""Which model the Repair page repairs, and on which domain."""

from dataclasses import dataclass

import pandas as pd

from cas_core.analysis.attention.gallery import pictures_in, pixels_of
from cas_core.analysis.classes.mistakes import files_of
from cas_core.data.shifts import Pixels
from cas_core.errors import Undefined
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader
from pages.parts.shell.selection import Selection
from pages.parts.widgets.pictures import reading_images


@dataclass(frozen=True, eq=False)
class RepairState:
    chosen: Selection
    domain: str
    parent: Learner  # the model to repair: the chosen one, or the one that it was made from
    made: Learner | None  # the chosen model, if it is a repair for this domain

    @property
    def study(self) -> StudyReader:
        return self.chosen.study

    @property
    def model(self) -> str:
        return self.chosen.labels[self.parent.id]

    @property
    def is_labelled(self) -> bool:
        """Whether all of the domain's images came with labels."""
        return bool((self.parent.predictions(self.domain).labels >= 0).all())

    def rows(self, images: list[int]) -> pd.DataFrame:
        files = files_of(self.study, self.parent, self.domain)
        rows = files[files["id"].isin(images)].drop_duplicates("id")
        return rows.set_index("id").loc[images].reset_index()

    def pixels(self, images: list[int]) -> Pixels:
        with reading_images():
            return pixels_of(pictures_in(self.study, self.parent, self.rows(images)), self.parent)


def read_state(chosen: Selection) -> RepairState | None:
    """None where there is no new domain. Raises `Undefined` until the model has answered on it."""
    if chosen.domain is None:
        return None
    chosen.learner.find("predictions", chosen.domain)
    if not (made := chosen.learner.record.repaired):
        return RepairState(chosen, chosen.domain, chosen.learner, None)
    parent = next((each for each in chosen.fold.learners if each.id == made.parent), None)
    if parent is None:
        raise Undefined(f"The model that it was made from, {made.parent}, has been deleted.")
    own = made.domain == chosen.domain
    return RepairState(chosen, chosen.domain, parent, chosen.learner if own else None)
