"""What all of a `Study`'s methods share: reading it afresh, and warning of its damage."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cas_core.spec.names import choose
from cas_core.store.workspace import Workspace
from cas_core.study.damage import DamageWarning, damage_notice
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader, read_study

_CALLER = 4  # above `_reading`, contextlib and the method


class Opened:
    def __init__(self, name: str, workspace: str | Path | None = None) -> None:
        self._workspace = Workspace.find(workspace)
        self.name = read_study(self._workspace, name).name

    def __repr__(self) -> str:
        return f"<Study {self.name!r}>"

    @contextmanager
    def _reading(self) -> Iterator[StudyReader]:
        study = read_study(self._workspace, self.name)
        try:
            yield study
        finally:
            if notice := damage_notice(study, local=True):
                warnings.warn(notice, DamageWarning, stacklevel=_CALLER)


def domain_of(learner: Learner, typed: str) -> str:
    return choose("domain", typed, learner.domains)
