"""Which images to label next: those that teach a repair most, or a random sample."""

import numpy as np
import pandas as pd

from cas_core.analysis.classes.opinion import opinion
from cas_core.analysis.classes.outlook import Ids, estimate
from cas_core.analysis.classes.truth import truth
from cas_core.store.given_labels import read_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

PLENTY = 150  # labels of a random sample, to check a repair by


def worth_labelling(study: StudyReader, learner: Learner, domain: str, count: int) -> Ids:
    """Images that no user has labelled, the most useful first. It sees no other label."""
    found, second = estimate(study, learner, domain), opinion(study, learner, domain)
    order = pd.unique(np.concatenate([second.worth_labelling, found.ids[np.argsort(-found.doubt)]]))
    order = order[~np.isin(order, found.ids[truth(study, learner, domain).given])]
    return order[np.argsort(np.isin(order, kept_for_checking(found.ids)), kind="stable")][:count]


def kept_for_checking(ids: Ids) -> Ids:
    """The start of the random sample. A repair leaves it unused, so later labels can check it."""
    distinct = np.unique(ids)
    return distinct[: min(PLENTY, len(distinct) // 5)]


def random_sample(study: StudyReader, learner: Learner, domain: str, count: int) -> Ids:
    """The next images of one fixed draw. One that was labelled by choice is asked for again."""
    done = [image for image, label in read_labels(study.folder, domain).items() if label.random]
    return np.setdiff1d(learner.predictions(domain).ids, np.array(done, np.int64))[:count]
