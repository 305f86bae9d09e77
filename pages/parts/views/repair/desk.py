"""One browser's labelling of one domain: what comes next, and what can be undone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from cas_core.analysis.classes.labelling import random_sample, worth_labelling
from cas_core.analysis.classes.outlook import Ids
from cas_core.jobs.labelling import give_label
from cas_core.store.given_labels import GivenLabel, read_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader
from pages.parts.views.repair.state import RepairState

SHOWN = 5
_BATCH = 15


class Question(NamedTuple):
    image: int
    random: bool  # whether it was drawn at random


@dataclass
class Desk:
    """The labels themselves are in the study."""

    queues: dict[tuple[str, bool], list[int]] = field(default_factory=dict)  # by model and draw
    answered: list[tuple[Question, GivenLabel | None]] = field(default_factory=list)  # and before
    skipped: set[int] = field(default_factory=set)
    reopened: Question | None = None
    just_changed: bool = False

    def questions(self, state: RepairState, random: bool) -> list[Question]:
        """The next few. They are drawn a batch at a time, so that those in sight do come next."""
        given, key = read_labels(state.study.folder, state.domain), (state.parent.id, random)
        done = {i for i, x in given.items() if x.random} if random else {*given, *self.skipped}
        queue = [image for image in self.queues.get(key, ()) if image not in done]
        if len(queue) < SHOWN:
            draw: Callable[[StudyReader, Learner, str, int], Ids]
            draw = random_sample if random else worth_labelling
            drawn = draw(state.study, state.parent, state.domain, _BATCH + len(self.skipped))
            queue = list(dict.fromkeys([*queue, *(x for x in drawn.tolist() if x not in done)]))
        self.queues[key] = queue
        again = [self.reopened] if self.reopened else []
        waiting = [Question(x, random) for x in queue if not again or x != again[0].image]
        return [*again, *waiting][:SHOWN]

    def answer(self, state: RepairState, question: Question, name: str) -> None:
        before = read_labels(state.study.folder, state.domain).get(question.image)
        give_label(state.study, state.domain, question.image, name, question.random)
        self.answered.append((question, before))
        self.reopened, self.just_changed = None, True

    def undo(self, state: RepairState) -> None:
        if self.answered:
            question, before = self.answered.pop()
            name, random = (before.name, before.random) if before else (None, False)
            give_label(state.study, state.domain, question.image, name, random)
            self.reopened, self.just_changed = question, True

    def skip(self, question: Question) -> None:
        self.skipped.add(question.image)
        self.reopened = None
