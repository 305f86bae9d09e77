"""What is known of the true classes of a domain's images, and which labels may be counted."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.store.given_labels import read_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

FEWEST_COUNTED = 20  # labels of a random sample. Fewer say less than the estimate does


class Truth(NamedTuple):
    """One entry for each row of a model's predictions."""

    labels: NDArray[np.int64]  # -1 where there is none
    given: NDArray[np.bool_]  # the label came from a user, not with the images
    random: NDArray[np.bool_]  # and the image was drawn at random
    # The labelled images that stand for the whole domain, and that the model never saw. Labels of
    # images that someone picked would bias a measurement.
    counted: NDArray[np.bool_]


def truth(study: StudyReader, learner: Learner, domain: str) -> Truth:
    found = learner.predictions(domain)
    unseen = ~np.isin(found.ids, learner.adapted_to)
    labels, (given, random) = found.labels.copy(), np.zeros((2, len(unseen)), bool)
    index = {name: y for y, name in enumerate(learner.classes)}
    ours = {i: x for i, x in read_labels(study.folder, domain).items() if x.name in index}
    for row in np.flatnonzero(np.isin(found.ids, np.fromiter(ours, np.int64))):
        label = ours[found.ids[row]]
        labels[row] = index[label.name] if labels[row] < 0 else labels[row]
        given[row], random[row] = True, label.random
    if (found.labels[unseen] >= 0).all():
        return Truth(labels, given, random, unseen)
    counted = random & unseen
    enough = counted.sum() >= FEWEST_COUNTED or random.all()
    return Truth(labels, given, random, counted & enough)
