"""A setting to start from, chosen on source domains alone. CAS plays no part in the choice.

1. r: that of the fold's largest pool, unless another has a clearly better source accuracy.
2. K: among those that keep at most half a site, hold most of the effect and have a noise floor,
   the smallest whose signal-to-noise is close to the best.
3. ε: the largest that leaves every link nearly all of its weight.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cas_core.circuits.noise import REPLICATES, stored_statistic
from cas_core.circuits.similarity import circuits_of
from cas_core.circuits.tuning import EPSILONS, Numbers, Probe, coverage, measured_ks, noise
from cas_core.errors import Undefined
from cas_core.settings.measurements import Setting
from cas_core.study.learner import Learner, extent
from cas_core.study.pools import FoldResults, by_ratio, spread

_MOST_LEARNERS = 4
_ENOUGH_EFFECT = 0.8
_ENOUGH_WEIGHT = 0.95
_CLOSE = 0.1


class Suggestion(NamedTuple):
    setting: Setting
    ratio: int | None
    reasons: dict[str, str]  # for K, for ε and, if there was a choice, for r


class Advisor:
    """`probes` lists the slow work, so that a caller can cost and pace it before `suggest`."""

    def __init__(self, fold: FoldResults, learner: Learner, setting: Setting) -> None:
        self.ratio, self._why_ratio = _choose_ratio(fold, learner)
        twin = by_ratio(fold, learner).get(self.ratio or 0, learner)
        whole = [x for x in fold.pool_of(twin).learners if not stores_noise(x)]
        if not whole:
            raise Undefined("This pool keeps too little of its noise to suggest a setting.")
        self._learners = spread(whole, _MOST_LEARNERS)
        if not self._learners:
            raise Undefined("No model of this pool has circuits yet.")
        # K is judged with every edge kept, so that where the sliders stand does not matter.
        self._base = setting.replace(epsilon=0)
        ks = _candidate_ks(twin if twin in whole else self._learners[0], self._base)
        self._by_k = {
            k: [
                Probe(read, each, self._base.replace(k=k))
                for each in self._learners
                for read in (coverage, noise)
            ]
            for k in ks
        }
        self.probes = [probe for each in self._by_k.values() for probe in each]

    def suggest(self) -> Suggestion:
        k, why_k = choose_k({k: _means(each) for k, each in self._by_k.items()})
        setting = self._base.replace(k=k)
        kept = _means([Probe(_weight_kept, learner, setting) for learner in self._learners])
        epsilon, why_epsilon = choose_epsilon({e: kept.get(str(e), 0.0) for e in EPSILONS})
        reasons = {"K": why_k, "r": self._why_ratio, "ε": why_epsilon}
        return Suggestion(
            setting.replace(epsilon=epsilon), self.ratio, {n: r for n, r in reasons.items() if r}
        )


def stores_noise(learner: Learner) -> bool:
    return stored_statistic(learner, REPLICATES) is not None


def choose_k(by_k: dict[int, Numbers]) -> tuple[int, str]:
    coverage = {k: numbers["coverage"] for k, numbers in by_k.items() if "coverage" in numbers}
    if not coverage:
        raise Undefined(next(iter(by_k.values()))["reason"])
    clarity = {k: by_k[k]["signal_to_noise"] for k in coverage if "signal_to_noise" in by_k[k]}
    candidates = clarity or coverage
    enough = [k for k in candidates if coverage[k] >= _ENOUGH_EFFECT]
    if not enough:
        k = max(candidates)
        limit = "whose noise can be measured" if clarity else "that was tried"
        return k, (
            f"is the largest {limit}. It holds {coverage[k]:.1%} of the effect, short of the "
            f"{_ENOUGH_EFFECT:.0%} aimed for."
        )
    if not clarity:
        k = min(enough)
        return k, f"is the smallest that holds {coverage[k]:.0%} of the effect. {by_k[k]['reason']}"
    best = max(clarity[k] for k in enough)
    k = min(k for k in enough if clarity[k] >= best - _CLOSE * abs(best))
    return k, (
        f"holds {coverage[k]:.0%} of the effect at a signal-to-noise of {clarity[k]:.1f}. Of those "
        f"that hold {_ENOUGH_EFFECT:.0%}, it is the smallest within {_CLOSE:.0%} of the best "
        f"({best:.1f})."
    )


def choose_epsilon(kept: dict[float, float]) -> tuple[float, str]:
    harmless = [epsilon for epsilon, share in kept.items() if share >= _ENOUGH_WEIGHT]
    if not harmless:
        return 0.0, "keeps every edge, since each threshold tried would thin out a site's edges."
    return max(harmless), (
        f"is the largest that leaves each pair of sites {_ENOUGH_WEIGHT:.0%} of its edges' weight."
    )


def _candidate_ks(learner: Learner, setting: Setting) -> list[int]:
    """Up to half a site. Beyond, all images are forced onto the same units, which hides noise."""
    half = extent(learner, learner.fold.sources[0], setting).widest // 2
    return [k for k in measured_ks(learner, setting) if k <= half] or [1]


def _weight_kept(learner: Learner, setting: Setting) -> Numbers:
    """For each ε, the mean share of Σw² above it in the link that keeps least."""
    circuits = [circuits_of(learner, source, setting) for source in learner.fold.sources]
    shares = []
    for link in zip(*(each.weights for each in circuits), strict=True):
        sizes = np.abs(np.concatenate(link))
        squares = np.square(sizes)
        whole = squares.sum(axis=(1, 2), dtype=float)
        if whole.any():
            above = np.array([squares.sum((1, 2), float, where=sizes > e) for e in EPSILONS])
            shares.append((above[:, whole > 0] / whole[whole > 0]).mean(axis=1))
    return dict(zip(map(str, EPSILONS), np.min(shares, axis=0), strict=True)) if shares else {}


def _choose_ratio(fold: FoldResults, learner: Learner) -> tuple[int | None, str]:
    twins, accuracies = by_ratio(fold, learner), {}
    for ratio, twin in twins.items():
        with suppress(Undefined):
            if twin.effects:
                accuracies[ratio] = twin.source_accuracy()
    if len(accuracies) < 2:
        return learner.spec.ratio, ""
    usual = next(pool.ratio for pool in fold.pools if pool.ratio in accuracies)
    assert usual is not None
    accuracy = accuracies[usual]
    images = sum(len(twins[usual].predictions(source).ids) for source in fold.sources)
    chance = 2 * np.sqrt(accuracy * (1 - accuracy) / images)
    best = max(accuracies, key=accuracies.__getitem__)
    if accuracies[best] - accuracy > chance:
        return best, (
            f"has the best source accuracy: {accuracies[best]:.1%}, against {accuracy:.1%} at "
            f"r = {usual}."
        )
    return usual, f"has a source accuracy of {accuracy:.1%}, which no other r clearly beats."


def _means(taken: list[Probe]) -> Numbers:
    """Each number's mean over the probes that have it, and one reason for those that have none."""
    found: dict[str, list] = {}
    for probe in taken:
        for name, value in probe.numbers().items():
            found.setdefault(name, []).append(value)
    return {
        name: values[0] if name == "reason" else float(np.mean(values))
        for name, values in found.items()
    }
