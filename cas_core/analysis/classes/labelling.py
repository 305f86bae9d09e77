"""Which images to label next: those that teach a repair most, or a random sample."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.classes.opinion import opinion
from cas_core.analysis.classes.outlook import Ids, estimate
from cas_core.analysis.classes.truth import Truth, truth
from cas_core.store.given_labels import read_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

PLENTY = 150  # labels of a random sample, to check a repair by


def worth_labelling(study: StudyReader, learner: Learner, domain: str, count: int) -> Ids:
    """Images that no user has labelled, the most useful first. It sees no other label."""
    found, known = estimate(study, learner, domain), truth(study, learner, domain)
    by_doubt = found.ids[np.argsort(-found.doubt, kind="stable")]
    order = pd.unique(np.concatenate([opinion(study, learner, domain).worth_labelling, by_doubt]))
    order = order[~np.isin(order, found.ids[known.given])]
    # Last, or the check would lose exactly its hardest images.
    kept = np.isin(order, found.ids[kept_for_checking(found.ids, known)])
    return np.concatenate([order[~kept], order[kept]])[:count]


def kept_for_checking(ids: Ids, known: Truth) -> NDArray[np.bool_]:
    """The images that a repair leaves unused: a third where all have labels, and otherwise the
    start of the random sample, so that later labels can check it."""
    if known.counted.all():
        return ids % 3 == 0  # ids are hashes, so all copies of an image fall on one side
    distinct = np.unique(ids)
    return np.isin(ids, distinct[: min(PLENTY, len(distinct) // 5)])


def random_sample(study: StudyReader, learner: Learner, domain: str, count: int) -> Ids:
    """The next images of one fixed draw. One that was labelled by choice is asked for again."""
    done = [image for image, label in read_labels(study.folder, domain).items() if label.random]
    return np.setdiff1d(learner.predictions(domain).ids, np.array(done, np.int64))[:count]
