"""What is left of a model's mistakes when its most doubtful images go to a person."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from cas_core.analysis.classes.mistakes import Mistakes
from cas_core.analysis.classes.outlook import Ids
from cas_core.metrics.selective import kept_accuracy
from cas_core.study.learner import Learner, Matrix
from cas_core.study.memo import cached

MOST_SENT = 95  # percent. The accuracy of the last few images is mostly chance
_ROWS_AT_ONCE = 8192


def review_curve(mistakes: Mistakes) -> pd.DataFrame:
    """By the percentage of images that go to a person: the `accuracy` on those `kept`.

    `caught` is the share of all mistakes that the person gets. With labels, `best` would send
    exactly the wrong ones, and `by_confidence` those that the model itself is least sure of.
    """
    found, sent = mistakes.outlook, np.arange(MOST_SENT + 1)
    doubt, kept = found.doubt[found.counted], 1 - sent / 100
    right = 1 - doubt if mistakes.is_estimated else 1.0 - mistakes.wrong[found.counted]
    left = kept_accuracy(doubt, right, kept)
    caught = 1 - kept * (1 - left) / (1 - right.mean()) if right.mean() < 1 else np.nan
    curve = pd.DataFrame({"kept": kept, "accuracy": left, "caught": caught}, sent)
    if mistakes.is_estimated:
        return curve
    if found.witnesses and found.domain:
        unsure = _unsureness(found.learner, found.domain)
        curve["by_confidence"] = kept_accuracy(unsure[found.counted], right, kept)
    return curve.assign(best=np.minimum(right.mean() / kept, 1))


def sent_for_review(mistakes: Mistakes, percent: int) -> Ids:
    return mistakes.by_doubt()[: round(len(mistakes.outlook.ids) * percent / 100)]


@cached()
def _unsureness(learner: Learner, domain: str) -> Matrix:
    """−log of each image's highest probability."""
    logits = learner.predictions(domain).logits
    parts = np.split(logits, range(_ROWS_AT_ONCE, len(logits), _ROWS_AT_ONCE))
    return np.concatenate([logsumexp(x.astype(float), axis=1) - x.max(axis=1) for x in parts])
