"""A model's answer to each image of a domain, and the features behind it."""

from contextlib import suppress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.analysis.classes.outlook import outlook
from cas_core.data.catalog import UNLABELLED
from cas_core.errors import Undefined
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader


def image_table(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    """One row a file. `doubt`, the chance that the answer is wrong, sees no label."""
    found = learner.predictions(domain)
    lead = np.exp(found.logits - found.logits.max(axis=1, keepdims=True))
    answers = pd.DataFrame(
        {
            "predicted": np.array(learner.classes, object)[found.logits.argmax(axis=1)],
            "confidence": 1 / lead.sum(axis=1),
            "doubt": np.nan,
        },
        found.ids,
    )
    with suppress(Undefined):  # a study may lack the features of a domain with no labels
        answers["doubt"] = outlook(study, learner, domain).doubt
    rows = _files(study, learner, domain).join(answers[~answers.index.duplicated()], on="id")
    rows["label"] = rows["label"].mask(rows["label"] == UNLABELLED)
    return rows[["path", "predicted", "confidence", "doubt", "label"]].reset_index(drop=True)


def image_features(study: StudyReader, learner: Learner, domain: str) -> NDArray[np.float32]:
    """A row for each of `image_table`'s."""
    return learner.features(domain).of(_files(study, learner, domain)["id"].to_numpy())


def _files(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    images = study.catalog(study.catalog_of(learner, domain)).images
    return images[(images["domain"] == domain) & images["id"].isin(learner.predictions(domain).ids)]
