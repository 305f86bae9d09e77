"""Which images to label next: those that teach a repair most, or a random sample."""

import numpy as np

from cas_core.analysis.classes.outlook import Ids, estimate
from cas_core.analysis.classes.truth import truth
from cas_core.store.given_labels import read_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader


def worth_labelling(study: StudyReader, learner: Learner, domain: str, count: int) -> Ids:
    """Images that no user has labelled, the most useful first. It sees no other label."""
    found = estimate(study, learner, domain)
    order = np.argsort(-found.doubt, kind="stable")
    return found.ids[order[~truth(study, learner, domain).given[order]]][:count]


def random_sample(study: StudyReader, learner: Learner, domain: str, count: int) -> Ids:
    """The next images of one fixed draw. One that was labelled by choice is asked for again."""
    done = [image for image, label in read_labels(study.folder, domain).items() if label.random]
    return np.setdiff1d(learner.predictions(domain).ids, np.array(done, np.int64))[:count]
