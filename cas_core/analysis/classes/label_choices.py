"""For a person who labels: the likeliest classes of an image, and the labels so far."""

from contextlib import suppress

import numpy as np
import pandas as pd

from cas_core.analysis.classes.mistakes import files_of
from cas_core.analysis.classes.opinion import opinion
from cas_core.analysis.classes.truth import FEWEST_COUNTED
from cas_core.errors import Undefined
from cas_core.metrics.calibration import softmax
from cas_core.store.given_labels import read_labels
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader


def likeliest(
    study: StudyReader, learner: Learner, domain: str, image: int, most: int
) -> list[str]:
    """By the model and the second opinion together. They come by name, to suggest none of them."""
    if len(learner.classes) <= most:
        return list(learner.classes)
    found = learner.predictions(domain)
    votes = softmax(found.logits[found.ids == image])[0]
    with suppress(Undefined):
        votes = votes + opinion(study, learner, domain).on(np.array([image]))[0]
    return [learner.classes[index] for index in np.sort(np.argsort(-votes)[:most])]


def given_labels(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    """`path`, `class` and `random` by image id, the latest first, of images that still exist."""
    given, files = read_labels(study.folder, domain), files_of(study, learner, domain)
    paths = files[files["id"].isin(list(given))].drop_duplicates("id").set_index("id")["path"]
    ids = [image for image in reversed(given) if image in paths.index]
    rows = [(paths[image], given[image].name, given[image].random) for image in ids]
    return pd.DataFrame(rows, ids, ["path", "class", "random"]).astype({"random": bool})


def sample_lacks(learner: Learner, domain: str, given: pd.DataFrame) -> int:
    """How many more random labels it takes, besides `given_labels`, to measure accuracy."""
    needed = min(FEWEST_COUNTED, len(np.unique(learner.predictions(domain).ids)))
    return max(needed - int(given["random"].sum()), 0)
