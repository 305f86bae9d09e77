"""The judge: each new image's class probabilities, from references and no label of the domain.

A model cannot judge itself, since its neighbours fail where its features do. So fixed, strong
networks vote. All of this is ours.

1. Fit a linear probe to each reference's features of the sources. A reference that reads text also
   votes by the classes' names, weighted by how well those fit the sources.
2. Take half of the new images' mean shift out of every vote. The other half may be a change in
   the mix of classes.
3. Add the votes up, and spread the probabilities between images that are each other's neighbours
   (Zhou et al., "Learning with Local and Global Consistency", 2004).
4. Images that get far weaker votes than most are of none of the classes. So are those that lie far
   from every source image, and get no strong vote.

The share of the vote that goes against each image's winner is the `disagreement`. It sets the
width of every interval, and beyond a limit there is no estimate. docs/results.md has the benchmark
that the constants come from.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cas_core.metrics import COVERAGE, Floats, Integers, Mask, Matrix, Share

NO_LABEL, NO_CLASS = -1, -2  # in an array of labels: not known, and known to be of no class

MOST_DISAGREEMENT = 0.35  # beyond it the references themselves are often wrong
FEWEST_IMAGES = 20  # fewer have no mean shift or neighbours to speak of
# How far the truth may lie below and above an estimate, for each unit of disagreement. A model
# that shares the references' mistakes is flattered, so the interval reaches further down.
REACH_BELOW, REACH_ABOVE = 0.8, 0.2
_LEAST_NARROWING = 1 / 6  # of an interval, for which it is worth judging twice the images

_RIDGE = 3.0  # for features of unit length: a class's probe needs about three images to form
_LABEL_WEIGHT = 5  # of a labelled new image in a probe, against a source image
_RECENTRED = 0.5
_SHARPNESS = 10  # from votes, which are about 1 for a clear image, to logits
# Up to ten neighbours, but no more than a third of a class: others would be of other classes.
_FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS, _NEIGHBOURHOODS_A_CLASS = 2, 10, 3
_PASSED_ON, _STEPS = 0.7, 5
# An image shows that its class is present if it has this probability, and a vote of this share of
# the upper quartile's. A cluster of strangers can look sure, but its votes are weak.
_CLEAR_PROBABILITY, _CLEAR_VOTE = 0.8, 0.75
_WEAK_VOTE = 0.42  # of the upper quartile's: about one image of a known class in 25 falls below
_FAR = 1.7  # times the usual distance to the nearest source image, which few known images pass
_FALSE_ALARMS = 0.25  # the share of known images that fall below it, for a unit of disagreement
LEAST_VOTE = 0.6  # of the median image. Images of another task got at most 0.52


class ReferenceFeatures(NamedTuple):
    """What one reference sees."""

    sources: Floats  # [m, d]
    images: Floats  # [n, d]: the new ones
    names: Floats | None = None  # [c, d]: its features of the classes' names, if it reads text


class Judgement(NamedTuple):
    """What the references make of n new images."""

    probabilities: Matrix  # [n, c]. 1 minus a row's sum is the chance of being of no class
    unknown: Mask  # [n]: the images that seem to be of no class
    clear: Mask  # [n]: those that both their own votes and their neighbours leave in no doubt
    answers: Integers  # [references, n]: the class that each reference gives by itself
    disagreement: float  # 0 where all votes and neighbours agree, and 1 where they are at random
    median_vote: float

    @property
    def unknown_share(self) -> float:
        """The share of the images that are of no class, less the expected false alarms."""
        return max(round(1 - float(self.probabilities.sum(axis=1).mean()), 6), 0)

    @property
    def objection(self) -> str | None:
        """Why no figure should rest on this judgement, if there is a reason."""
        if len(self.unknown) < FEWEST_IMAGES:
            return f"An estimate needs {FEWEST_IMAGES} images, and there are {len(self.unknown)}."
        if self.disagreement > MOST_DISAGREEMENT:
            return "The references disagree too much about these images."
        if self.median_vote < LEAST_VOTE:
            return "To the references, these images resemble none of the classes closely enough."
        return None

    @property
    def is_settled(self) -> bool:
        """Whether twice as many images would hardly narrow an interval."""
        low, high = share_interval(0.5, np.array([1, 2]) * len(self.unknown), self.disagreement)
        now, doubled = high - low
        return bool(doubled > (1 - _LEAST_NARROWING) * now)

    def accuracy(self, answers: Integers) -> Share:
        """Return the estimated accuracy of these answers to its images."""
        value = float(self.probabilities[np.arange(len(answers)), answers].mean())
        low, high = share_interval(value, len(answers), self.disagreement)
        return Share(value, float(low), float(high))


def judge(
    references: Sequence[ReferenceFeatures],
    source_labels: Integers,
    classes: int,
    labels: Integers | None = None,
) -> Judgement:
    """Return the references' judgement of the new images, helped by any `labels` [n] of them."""
    count = len(references[0].images)
    labels = np.full(count, NO_LABEL) if labels is None else labels
    labelled = labels >= 0
    votes = np.array([_votes(each, source_labels, classes, labels) for each in references])
    total = votes.sum(axis=0)

    neighbours = _neighbourhoods(references, total.argmax(axis=1), classes)
    own = scipy.special.softmax(_SHARPNESS * total, axis=1)
    own[labelled] = np.eye(classes)[labels[labelled]]
    spread = own
    for _ in range(_STEPS):
        spread = _PASSED_ON * (neighbours @ spread) + (1 - _PASSED_ON) * own
    disagreement = float(1 - spread.max(axis=1).mean()) * classes / (classes - 1)
    # An image's own votes count once more, or its neighbours would outvote a rare class.
    probabilities = spread * np.sqrt(own)
    probabilities /= probabilities.sum(axis=1, keepdims=True)

    top = total.max(axis=1)
    strength = neighbours @ top
    far = neighbours @ np.mean([_remoteness(each) for each in references], axis=0) > _FAR
    least = np.where(far, _CLEAR_VOTE, _WEAK_VOTE) * np.quantile(strength, 0.75)
    weak = (strength < least) & (labels == NO_LABEL)
    if weak.any():
        probabilities[weak] *= min(_FALSE_ALARMS * disagreement / weak.mean(), 1)
    probabilities[labels == NO_CLASS] = 0
    clear = spread.max(axis=1) > _CLEAR_PROBABILITY
    clear &= top > _CLEAR_VOTE * np.quantile(top, 0.75)
    return Judgement(
        probabilities=probabilities,
        unknown=weak | (labels == NO_CLASS),
        clear=(clear & ~weak & ~far & (labels == NO_LABEL)) | labelled,
        answers=votes.argmax(axis=2),
        disagreement=disagreement,
        median_vote=float(np.median(top)),
    )


def share_interval(share: ArrayLike, images: ArrayLike, disagreement: float) -> tuple[Any, Any]:
    """Return the ends of the 90 % interval of a share a that the judge finds among n images.

    Two errors add up. One is the draw of images, by Jeffreys's interval. The other is the judge's:
    with disagreement u, `REACH_BELOW` · u · a downwards and `REACH_ABOVE` · u · (1 − a) upwards.
    """
    share, images = np.asarray(share, float), np.asarray(images, float)
    right, wrong, tail = share * images, (1 - share) * images, (1 - COVERAGE) / 2
    low = np.where(right < 1, 0, scipy.special.betaincinv(right + 0.5, wrong + 0.5, tail))
    high = np.where(wrong < 1, 1, scipy.special.betaincinv(right + 0.5, wrong + 0.5, 1 - tail))
    low = low - REACH_BELOW * disagreement * share
    high = high + REACH_ABOVE * disagreement * (1 - share)
    return low.clip(0, 1), high.clip(0, 1)


def _votes(
    reference: ReferenceFeatures, source_labels: Integers, classes: int, labels: Integers
) -> Matrix:
    """Return one reference's votes [n, c], which add up to 0 for each image."""
    from sklearn.linear_model import Ridge  # a stored judgement is read without it

    sources, images = _unit(reference.sources), _unit(reference.images)
    weights = 1 / np.bincount(source_labels)[source_labels]  # every class counts alike
    weights /= weights.mean()
    centre = np.average(sources, axis=0, weights=weights)
    sources = sources - centre
    images = images - (1 - _RECENTRED) * centre - _RECENTRED * images.mean(axis=0)
    scale = max(np.linalg.norm(sources, axis=1).mean(), 1e-9)
    sources, images = sources / scale, images / scale

    labelled = labels >= 0
    taught = np.concatenate([sources, images[labelled]])
    targets = np.eye(classes)[np.concatenate([source_labels, labels[labelled]])] - 1 / classes
    weights = np.concatenate([weights, np.full(labelled.sum(), _LABEL_WEIGHT)])
    votes = Ridge(_RIDGE).fit(taught, targets, sample_weight=weights).predict(images)
    if reference.names is not None:
        names = _unit(reference.names)
        names = names - names.mean(axis=0)
        fits = taught @ names.T
        # By least squares, names that say nothing of the images get a weight of about 0.
        worth = (weights @ (fits * targets)).sum() / max((weights @ fits**2).sum(), 1e-12)
        votes += max(worth, 0) * images @ names.T
    return votes


def _remoteness(reference: ReferenceFeatures) -> Matrix:
    """Return each image's distance to its nearest source image, over the usual such distance.

    That is the new images' median. Where they are like the sources, it is the upper quartile of
    the sources' distances to each other, since the median would make a hard source seem far.
    """
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=1, metric="cosine").fit(reference.sources)
    new, own = (search.kneighbors(images)[0][:, 0] for images in (reference.images, None))
    return new / max(np.median(new), np.quantile(own, 0.75), 1e-9)


def _neighbourhoods(
    references: Sequence[ReferenceFeatures], winners: Integers, classes: int
) -> Any:
    """Return the sparse matrix that averages over each image and its mutual nearest neighbours.

    A reference counts by how often its own neighbours have the same winner of the vote, beyond
    chance. One that sorts these images by something else, such as their colour, then counts little.
    """
    from scipy.sparse import identity
    from sklearn.neighbors import kneighbors_graph
    from sklearn.preprocessing import normalize

    count = max(len(winners) // (_NEIGHBOURHOODS_A_CLASS * classes), _FEWEST_NEIGHBOURS)
    count = min(count, _MOST_NEIGHBOURS, len(winners) - 1)
    if not count:
        return identity(1)
    chance = np.square(np.bincount(winners) / len(winners)).sum()
    places = []
    for reference in references:
        directions = _unit(reference.images)
        directions = _unit(directions - directions.mean(axis=0))
        images, others = kneighbors_graph(directions, count).nonzero()
        places.append(directions * max(np.mean(winners[images] == winners[others]) - chance, 1e-3))
    near = kneighbors_graph(np.hstack(places), count)
    return normalize(near.multiply(near.T) + identity(len(winners)), norm="l1")


def _unit(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
