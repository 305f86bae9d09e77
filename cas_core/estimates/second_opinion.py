"""Images as directions in a model's feature space, and which of them lie close together.

Fisher's linear discriminant, for images whose classes are known only as probabilities.

What one model sees of its sources and of a new domain, and how the two compare.

Whether a new domain holds its classes in the sources' proportions, and the use of knowing it.

A second opinion on a new domain's images, from their own features and no label.

A model that fails on a domain often still keeps each class's images together there. So:

1. Start from the models' calibrated logits, with half of the domain's mean shift taken out.
2. Link each image to its nearest neighbours in all the models' features at once.
3. Three times: spread the class probabilities along the links (Zhou et al., "Learning with Local
   and Global Consistency", 2004), fit a linear discriminant to them, and add up the three kinds
   of evidence: the heads', the discriminant's and the neighbours'. Each time, check the class mix.
4. Where nothing has shifted, or the features do not keep classes together even on the sources,
   fall back on the heads. Where the neighbours can only echo the heads, be less sure.

How sure an answer, or an accuracy that was estimated without labels, can be.

The study's second opinion on a domain: which models give it, and how far it can be trusted.

No label of the domain reaches it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cas_core.errors import Undefined
from cas_core.metrics import Z_90, Floats, Labelled, calibrating_scale, softmax
from cas_core.study import memo
from cas_core.study.cache import DerivedCache
from cas_core.study.files import Arrays
from cas_core.study.learner import Learner
from cas_core.study.measurements import read_features, read_predictions
from cas_core.study.memo import Stamp, cached
from cas_core.study.reader import StudyReader

Links: TypeAlias = "csr_array"  # [n, m]: how strongly each image is tied to each known one

_ROWS_AT_ONCE = 1024


_MOST_COMPARED = 512  # images of each side
_LONGEST_LEAD = 8  # of the first logit over the second, on average
_ENOUGH_FOR_A_MEAN, _FOLDS = 30, 5
_ALL = slice(None)

Rows = slice | NDArray[np.bool_]


_TOLERATED = 0.05  # nats. Classes skewed 3 : 1 are about this far from even ones
_STRONGEST_PULL = 0.9
_MIX_ROUNDS = 8
_TINY = 1e-6


_FEWEST_IMAGES, _FEWEST_A_CLASS = 50, 5
_LEAST_CLASS_SIGNAL = 0.25
_LEAST_CERTAINTY = 0.6  # times the source accuracy


MOST_FITTED = 4096  # images of the new domain. The rest are only judged
_MOST_SOURCE_IMAGES = 4096
_MOST_WITNESSES = 3
_MOST_OFFERED = 500  # for labelling


if TYPE_CHECKING:
    from scipy.sparse import csr_array


def unit(rows: Floats) -> Floats:
    return rows / np.maximum(np.sqrt(np.einsum("nd,nd->n", rows, rows)), 1e-12)[:, None]


class Axes(NamedTuple):
    """The principal axes of some features [n, d], after each is centred and scaled to length 1."""

    mean: Floats  # [d]
    directions: Floats  # [d, r]
    spreads: Floats  # [r], falling

    @classmethod
    def of(cls, features: Floats, count: int) -> "Axes":
        from sklearn.utils.extmath import randomized_svd  # every command would pay for its import

        mean, count = features.mean(axis=0), max(min(count, *features.shape), 1)
        _, spreads, rows = randomized_svd(unit(features - mean), count, n_iter=2, random_state=0)
        # The floor keeps whitening from blowing up an axis that holds only rounding.
        return cls(mean, rows.T, np.maximum(spreads, 0.02 * spreads[0] + 1e-6))

    def place(self, features: Floats) -> Floats:
        return unit(features - self.mean) @ self.directions


def nearest(queries: Floats, known: Floats, count: int) -> Links:
    """A 1 for each query's `count` neighbours among `known`, by inner product.

    The very nearest is left out, as it is the query itself wherever that is known.
    """
    from scipy.sparse import csr_array

    found = []
    for start in range(0, len(queries), _ROWS_AT_ONCE):
        distance = -queries[start : start + _ROWS_AT_ONCE] @ known.T
        distance[np.arange(len(distance)), distance.argmin(axis=1)] = np.inf
        found.append(np.argpartition(distance, count - 1, axis=1)[:, :count].copy())
    columns = np.concatenate(found).ravel()
    links = np.ones(len(columns), np.float32), columns, np.arange(0, len(columns) + 1, count)
    return csr_array(links, shape=(len(queries), len(known)))


def mean_over(links: Links, values: Floats) -> Floats:
    """Each row's weighted mean of the `values` [m, c] that it links to."""
    return links @ values / links.sum(axis=1)[:, None]


def discriminant(places: Floats, shares: Floats, shrinkage: float) -> tuple[Floats, Floats]:
    """Weight [c, r] and bias [c] of the log-likelihood of `places` [n, r], given `shares` [n, c].

    With class means μ_k and their shared covariance Σ, drawn towards a sphere by `shrinkage`:
    w_k = Σ⁻¹ μ_k and b_k = −w_k·μ_k / 2. It holds no prior.
    """
    sizes = shares.sum(axis=0) + 1e-3
    means = shares.T @ places / sizes[:, None]
    within = (places.T @ places - (means.T * sizes) @ means) / len(places)
    sphere = (np.trace(within) / len(within) + 1e-6) * np.eye(len(within), dtype=np.float32)
    weight = np.linalg.solve((1 - shrinkage) * within + shrinkage * sphere, means.T).T
    return weight, -(weight * means).sum(axis=1) / 2


@dataclass(frozen=True, eq=False)
class ModelFeatures:
    source: Floats  # [m, d]: the features of validation images
    labels: NDArray[np.int64]  # [m]
    target: Floats  # [n, d]
    weight: Floats  # [c, d]: the model's head
    bias: Floats

    def logits(self, features: Floats) -> Floats:
        return features @ self.weight.T + self.bias

    @cached_property
    def scale(self) -> float:
        """It calibrates the logits. The cap leaves room for doubt in a model with no mistake."""
        logits = self.logits(self.source)
        lead = np.diff(np.sort(logits, axis=1)[:, -2:]).mean()
        return min(calibrating_scale([(logits, self.labels)]), _LONGEST_LEAD / float(lead + 1e-9))

    @cached_property
    def source_accuracy(self) -> float:
        return float(np.mean(self.logits(self.source).argmax(axis=1) == self.labels))

    @cached_property
    def source_mix(self) -> Floats:
        counts = np.bincount(self.labels, minlength=len(self.bias))
        return (counts / counts.sum()).astype(np.float32)

    @cached_property
    def recentring(self) -> Floats:
        """What moving the new images' mean onto the sources' adds to every image's logits."""
        return self.weight @ (self.source.mean(axis=0) - self.target.mean(axis=0))

    @property
    def distance(self) -> float:
        """How far a new image is from the nearest source image, over how far a source image is.

        It is 1 where nothing has shifted, whatever the mix of classes.
        """
        own, new = ((1 - cosines.max(axis=1)).mean() for cosines in self._cosines)
        return float(new / max(own, 1e-6))

    @property
    def collapse(self) -> float:
        """The share of the sources' variance that lies between classes: near 1 for features that
        were trained on this very task, and hold little but the head's own answer."""
        return _variance(self._class_means(_ALL)[self.labels]) / _variance(self._centred)

    @property
    def clustering(self) -> float:
        """How well a source image's nearest neighbour tells its class: 0 chance, 1 as the head."""
        neighbours = self.labels[self._cosines[0].argmax(axis=1)]
        right, chance = np.mean(neighbours == self.labels[self._drawn]), (self.source_mix**2).sum()
        return float((right - chance) / max(self.source_accuracy - chance, 0.01))

    @cached_property
    def class_signal(self) -> float:
        """How much the new images vary along the differences between the sources' class means.

        It is that variance's share of their whole variance, over the same share in the sources;
        and at most ten times that variance over the sources' own, since noise hardly varies at all.
        """
        source, target = self._centred, self.target - self.target.mean(axis=0)
        along = []
        for fitted, tested in self._splits():
            means = self._class_means(fitted)
            directions = np.linalg.svd(means, full_matrices=False)[2][: len(means) - 1].T
            along.append([_variance(x @ directions) for x in (source[tested], target)])
        own, new = np.mean(along, axis=0)
        return float(new / own * min(_variance(source) / _variance(target), 10))

    def _splits(self) -> list[tuple[Rows, Rows]]:
        """Means of few images fit those very images, so they are then tested on the others."""
        if len(self.labels) >= _ENOUGH_FOR_A_MEAN * len(self.bias):
            return [(_ALL, _ALL)]
        fold = np.argsort(self.labels, kind="stable").argsort() % _FOLDS
        return [(fold != each, fold == each) for each in np.unique(fold)]

    def _class_means(self, rows: Rows) -> Floats:
        """[c, d], of these source images."""
        members = np.eye(len(self.bias), dtype=np.float32)[self.labels[rows]].T
        return members @ self._centred[rows] / np.maximum(members.sum(axis=1, keepdims=True), 1)

    @cached_property
    def _centred(self) -> Floats:
        return self.source - self.source.mean(axis=0)

    @cached_property
    def _drawn(self) -> NDArray[np.int64]:
        return np.arange(0, len(self.source), -(-len(self.source) // _MOST_COMPARED))

    @cached_property
    def _cosines(self) -> tuple[Floats, Floats]:
        """Of some source images, and of some new ones, with every other source image."""
        source = unit(self._centred)
        own = source[self._drawn] @ source.T
        own[np.arange(len(own)), self._drawn] = -1
        new = self.target[:: -(-len(self.target) // _MOST_COMPARED)]
        return own, unit(new - self.source.mean(axis=0)) @ source.T


def _variance(centred: Floats) -> float:
    return float(np.square(centred).sum() / len(centred) + 1e-12)


def mix_likeness(mix: Floats, source_mix: Floats) -> float:
    """exp(−(KL(mix ‖ source_mix) / 0.05)²), for two sets of shares [c]: 1 if they are the same."""
    divergence = (mix * np.log((mix + _TINY) / (source_mix + _TINY))).sum()
    return float(np.exp(-((divergence / _TOLERATED) ** 2)))


def balancing_bias(logits: Floats, source_mix: Floats) -> Floats:
    """What to add [c] to `logits` [n, c] so that their mix moves towards the sources'.

    A small departure is likelier the model's mistake than the domain's, so it is undone. A large
    one is left as it is. The bias is found by Sinkhorn's iteration.
    """
    mix = softmax(logits).mean(axis=0)
    goal = mix + _STRONGEST_PULL * mix_likeness(mix, source_mix) * (source_mix - mix)
    bias = np.zeros_like(mix)
    for _ in range(_MIX_ROUNDS):
        bias += np.log((goal + _TINY) / (softmax(logits + bias).mean(axis=0) + _TINY))
    return bias


class _Weights(NamedTuple):
    heads: float
    discriminant: float
    neighbours: float


# Chosen on PACS with sketch and art held out.
_WHILE_FITTING, _AT_THE_END = _Weights(0.4, 0.5, 0.25), _Weights(0.4, 0.2, 1)
_ROUNDS, _STEPS, _PASSED_ON, _SHARPENING = 3, 4, 0.9, 1.5
_WHITENING, _FLOOR = 0.75, 0.005
_DOUBT_LEFT = 0.3  # around an image that is to be labelled
_LEAST_DOUBT = 0.3  # so that sure groups are asked about too: they can be wrong as a whole


class Trust(NamedTuple):
    """What the images say of the opinion itself."""

    shift: float  # 0 for images like the sources', 1 for a clear shift
    clustering: float  # 0 where neighbours say nothing of a class, 1 where they can be relied on
    echo: float  # the log of the distance from the sources, where features have collapsed; else 0
    class_signal: float  # see `View`
    same_mix: float  # see `mix_likeness`
    certainty: float  # the opinion's mean highest probability
    source_accuracy: float


class SecondOpinion:
    """Fitted to the views' new images, it then judges any. A label [n] of -1 is none."""

    def __init__(
        self, views: Sequence[ModelFeatures], labels: NDArray[np.int64] | None = None
    ) -> None:
        targets, classes = [view.target for view in views], len(views[0].bias)
        images, source_mix = len(targets[0]), views[0].source_mix
        merit = np.array([1 / (1.02 - view.source_accuracy) for view in views], np.float32)
        self._views, self._merit, self._votes = views, merit, merit**2 / (merit**2).sum()
        self._axes = [Axes.of(x, min(np.clip(2 * classes, 96, 256), images // 6)) for x in targets]
        self._count = max(round(1.6 * np.sqrt(images / classes)), 2)

        heads, (coarse, self._fine) = self._heads(targets, 0.5), self._places(targets)
        links = nearest(self._fine, self._fine, min(self._count, images))
        self._links, logits = links + links.T, heads
        self._given = self._label_votes(labels)
        for _ in range(_ROUNDS):
            shares = (self._spread(softmax(logits)) + self._given) ** _SHARPENING
            self._shares = shares / shares.sum(axis=1, keepdims=True)
            self._discriminant = discriminant(coarse, self._shares, shrinkage=0.1)
            logits = self._evidence(_WHILE_FITTING, heads, coarse, self._links)
            logits += balancing_bias(logits, source_mix)
        logits = self._evidence(_AT_THE_END, heads, coarse, links)
        self._bias = balancing_bias(logits, source_mix)

        self.trust = self._trust(logits + self._bias, targets)

    def probabilities(self, features: Sequence[Floats]) -> Floats:
        """[n, c], from each view's features [n, d] of the same images."""
        coarse, fine = self._places(features)
        links = nearest(fine, self._fine, min(self._count, len(self._fine)))
        logits = self._evidence(_AT_THE_END, self._heads(features, 0.5), coarse, links)
        return self._blend(logits + self._bias, features, self.trust)

    def worth_labelling(self, count: int) -> NDArray[np.int64]:
        """Rows of the fitted images: the middles of doubtful neighbourhoods, one from each."""
        reach = self._links.multiply(1 / self._links.sum(axis=1)[:, None]).T.tocsr()
        doubt = 1 - self._shares.max(axis=1) + _LEAST_DOUBT
        chosen = np.zeros(min(count, len(doubt)), np.int64)
        for place in range(len(chosen)):
            worth = reach @ doubt
            worth[chosen[:place]] = -1
            chosen[place] = worth.argmax()
            doubt[self._links[[chosen[place]]].indices] *= _DOUBT_LEFT
        return chosen

    def _trust(self, logits: Floats, features: Sequence[Floats]) -> Trust:
        distance, clustering, collapse, class_signal, accuracy = self._votes @ [
            (v.distance, v.clustering, v.collapse, v.class_signal, v.source_accuracy)
            for v in self._views
        ]
        trust = Trust(
            shift=float(np.interp(distance, (1.03, 1.15), (0, 1))),
            clustering=float(np.interp(clustering, (0.3, 0.7), (0, 1))),
            echo=float(np.interp(collapse, (0.5, 0.75), (0, np.log(np.clip(distance, 1, 5))))),
            class_signal=float(class_signal),
            same_mix=mix_likeness(softmax(logits).mean(axis=0), self._views[0].source_mix),
            certainty=np.nan,
            source_accuracy=float(accuracy),
        )
        certainty = self._blend(logits, features, trust).max(axis=1).mean()
        return trust._replace(certainty=float(certainty))

    def _blend(self, logits: Floats, features: Sequence[Floats], trust: Trust) -> Floats:
        share, heads = trust.shift * trust.clustering, self._heads(features, 0)
        return share * softmax(logits / (1 + trust.echo)) + (1 - share) * softmax(heads)

    def _heads(self, features: Sequence[Floats], recentred: float) -> Floats:
        parts = zip(self._views, self._votes, features, strict=True)
        return np.sum(
            [vote * v.scale * (v.logits(x) + recentred * v.recentring) for v, vote, x in parts], 0
        )

    def _places(self, features: Sequence[Floats]) -> tuple[Floats, Floats]:
        """A few axes for the discriminant, and many, whitened, for finding neighbours."""
        coarse, fine, few = [], [], 2 * len(self._views[0].bias)
        for axes, weight, x in zip(self._axes, np.sqrt(self._merit), features, strict=True):
            place = axes.place(x)
            coarse.append(weight * unit(place[:, :few]))
            fine.append(weight * unit(place / axes.spreads**_WHITENING))
        return np.hstack(coarse), np.hstack(fine)

    def _spread(self, start: Floats) -> Floats:
        shares = start
        for _ in range(_STEPS):
            shares = _PASSED_ON * mean_over(self._links, shares) + (1 - _PASSED_ON) * start
        return shares

    def _label_votes(self, labels: NDArray[np.int64] | None) -> Floats:
        """[n, c]. Labels reach their neighbourhoods, and together weigh as much as the guesses."""
        votes = np.zeros((len(self._fine), len(self._views[0].bias)), np.float32)
        if labels is not None and (known := labels >= 0).any():
            votes[known, labels[known]] = 1 / known.mean()
        return self._spread(votes)

    def _evidence(self, weights: _Weights, heads: Floats, coarse: Floats, links: Links) -> Floats:
        weight, bias = self._discriminant
        if self._given.any():
            heads = np.log(softmax(heads) + mean_over(links, self._given) + 1e-12)
        return (
            weights.heads * heads
            + weights.discriminant * (coarse @ weight.T + bias)
            + weights.neighbours * np.log(mean_over(links, self._shares) + _FLOOR)
        )


def doubt_by_confidence(sources: Sequence[Labelled], logits: Floats) -> NDArray[np.float64]:
    """1 − the highest probability of each row of `logits` [n, c], calibrated on the sources."""
    return 1 - softmax(calibrating_scale(sources) * logits).max(axis=1).astype(float)


def fewest_images(classes: int) -> int:
    return max(_FEWEST_IMAGES, _FEWEST_A_CLASS * classes)


def objection_to_estimate(images: int, classes: int, trust: Trust) -> str | None:
    """Why no figure should rest on a second opinion."""
    if images < (fewest := fewest_images(classes)):
        return f"There are only {images} images, and an estimate needs {fewest}."
    if trust.shift > 0.5 and trust.class_signal < _LEAST_CLASS_SIGNAL:
        return (
            "These images resemble none of the sources: they hardly differ in what tells the "
            "classes apart. They may be noise, of another task, or all of one class."
        )
    if trust.shift > 0.5 and trust.certainty < _LEAST_CERTAINTY * trust.source_accuracy:
        return (
            "These images resemble none of the sources closely enough to tell their classes. "
            "They may be of another task."
        )
    return None


def estimate_interval(accuracy: float, images: int, trust: Trust) -> tuple[float, float]:
    """A 90 % interval: a ± 1.645 · √(a(1 − a)/n + σ²), for an estimate a from n images.

    σ, the opinion's own error, is 0.015 + 0.085 · (1 − its mean highest probability). It grows
    under another class mix, where the neighbours echo the heads, or where they cannot be used.
    """
    doubts = 0.02 * (1 - trust.same_mix) + 0.1 * (1 - trust.clustering)
    error = 0.015 + 0.085 * (1 - trust.certainty) + trust.shift * doubts + 0.03 * trust.echo
    half = Z_90 * np.sqrt(accuracy * (1 - accuracy) / images + error**2)
    return max(accuracy - half, 0), min(accuracy + half, 1)


class Witness(NamedTuple):
    """The files that one model's view of a domain is read from."""

    sources: tuple[tuple[Stamp, Stamp], ...]  # features and predictions
    target: Stamp

    @classmethod
    def of(cls, learner: Learner, domain: str) -> "Witness":
        sources = tuple(
            (learner.find("features", source), learner.find("predictions", source))
            for source in learner.fold.sources
        )
        return cls(sources, learner.find("features", domain))

    def view(self, ids: NDArray[np.int64]) -> ModelFeatures:
        features, labels = [], []
        for stored, predictions in self.sources:
            known = memo.read(predictions, read_predictions)
            draw = np.argsort(known.ids, kind="stable")[: _MOST_SOURCE_IMAGES // len(self.sources)]
            draw = draw[known.labels[draw] >= 0]
            features.append(memo.read(stored, read_features).of(known.ids[draw]))
            labels.append(known.labels[draw])
        target = memo.read(self.target, read_features)
        source = np.concatenate(features), np.concatenate(labels)
        return ModelFeatures(*source, target.of(ids), target.weight, target.bias)


class Opinion(NamedTuple):
    ids: NDArray[np.int64]  # distinct, rising
    probabilities: NDArray[np.float16]  # [n, c]
    witnesses: list[Learner]
    trust: Trust
    worth_labelling: NDArray[np.int64]  # some of the ids, the most useful first

    @property
    def objection(self) -> str | None:
        return objection_to_estimate(len(self.ids), self.probabilities.shape[1], self.trust)

    def on(self, ids: NDArray[np.int64]) -> Floats:
        return self.probabilities[np.searchsorted(self.ids, ids)].astype(np.float32)


def opinion(study: StudyReader, learner: Learner, domain: str) -> Opinion:
    """It is the same for all models with these classes, so it can compare them."""
    ids = np.unique(learner.predictions(domain).ids)
    if not len(ids):
        raise Undefined(f"{domain!r} has no image of a class that the model knows.")
    panel = witnesses(study, learner, domain)
    found = _opinion(learner.cache, tuple(Witness.of(each, domain) for each in panel))
    trust = Trust(*found["trust"].tolist())
    return Opinion(ids, found["probabilities"], panel, trust, ids[found["worth_labelling"]])


def witnesses(study: StudyReader, learner: Learner, domain: str) -> list[Learner]:
    """Of each backbone, the model that is best on its sources and never saw the domain.

    Models on one backbone make the same mistakes, so a second one would add nothing.
    """
    ids, able = np.unique(learner.predictions(domain).ids), {}
    for each in study.learners:
        if each.classes == learner.classes and not (each.has_seen(domain) or each.record.repaired):
            with suppress(Undefined):
                Witness.of(each, domain)
                if np.array_equal(each.features(domain).ids, ids):
                    able[each] = len(each.fold.sources), each.source_accuracy()
    if not able:
        raise Undefined(f"An estimate needs features of {domain!r}, which are not measured yet.")
    best: dict[object, Learner] = {}
    for each in sorted(able, key=able.__getitem__, reverse=True):
        best.setdefault((each.spec.backbone, each.spec.weights), each)
    return list(best.values())[:_MOST_WITNESSES]


@cached(disk=True)
def _opinion(cache: DerivedCache, panel: tuple[Witness, ...]) -> Arrays:
    targets = [memo.read(witness.target, read_features) for witness in panel]
    fitted = SecondOpinion([witness.view(targets[0].ids[:MOST_FITTED]) for witness in panel])
    chunks = zip(*(target.chunks() for target in targets), strict=True)
    parts = [fitted.probabilities(chunk).astype(np.float16) for chunk in chunks]
    return {
        "probabilities": np.concatenate(parts),
        "trust": np.array(fitted.trust),
        "worth_labelling": fitted.worth_labelling(_MOST_OFFERED),
    }
