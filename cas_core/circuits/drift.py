"""Which of a model's classes drift and which are entangled: S, its heatmap and its sentences.

Nothing within the noise is called a finding. S says whether a class's wiring changed, and
`response.py` says whether that does harm.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from math import isnan

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from cas_core.circuits.noise import Findings, NoiseFloor, Pair, findings, mean_floor, pair_floor
from cas_core.circuits.similarity import (
    circuits_of,
    matrices_among,
    mean_both_ways,
    mean_matrix,
    similarity_matrix,
)
from cas_core.display.heatmaps import Axis, Shading, drift_marks, entanglement_marks, heatmap
from cas_core.display.text import Markup, counted, listed, markup
from cas_core.errors import Undefined
from cas_core.metrics import Matrix, mean_of_known
from cas_core.settings.measurements import Setting
from cas_core.study.learner import Learner, extent

DRIFTS, WITHIN_NOISE, UNTESTED = "drifts", "within noise", "no noise floor"
MOST_LEGIBLE = 22  # classes, whose labels fit a heatmap on half a page


@dataclass(frozen=True, eq=False)
class Drift:
    """S from the domain `first` to the domain `second`, with its findings.

    A domain that is left out stands for each source in turn, and S is then the mean over the
    pairs. A source meets only the other sources, so no held-out image reaches its drift.
    """

    learner: Learner
    setting: Setting
    first: str | None = None
    second: str | None = None

    @property
    def pairs(self) -> list[Pair]:
        """The pairs of domains whose matrices are averaged."""
        if self.second is None:
            return self.learner.source_pairs
        if self.first is None:
            return [(x, self.second) for x in self.learner.fold.sources if x != self.second]
        return [(self.first, self.second)]

    @property
    def domains(self) -> Sequence[str]:
        """The domains that are compared."""
        firsts = [self.first] if self.first else self.learner.fold.sources
        return tuple(dict.fromkeys([*firsts, self.second])) if self.second else firsts

    @property
    def ends(self) -> tuple[str, str]:
        """The words for where the rows and the columns come from."""
        sources = self.learner.fold.sources
        if self.second is None:
            return "one source", "another"
        return self.first or (sources[0] if len(sources) == 1 else "the sources"), self.second

    @property
    def unlabelled(self) -> bool:
        """Whether some images have no label, so that their circuits go by the estimate."""
        return any(map(self.learner.lacks_labels, self.domains))

    @property
    def follows_own_answers(self) -> bool:
        """Whether those circuits are of just the images that the model takes for each class.

        Version 0.1 stored them so.
        """
        for domain in filter(self.learner.lacks_labels, self.domains):
            with suppress(Undefined):
                sample, found = self.learner.sample(domain), self.learner.predictions(domain)
                answers = dict(zip(found.ids, found.logits.argmax(axis=1), strict=True))
                if [answers[image] for image in sample.ids] == sample.classes.tolist():
                    return True
        return False

    @property
    def is_scored(self) -> bool:
        """Whether these domains are all sources. Any other view is only a diagnosis."""
        return set(self.domains) <= set(self.learner.fold.sources)

    @property
    def is_empty(self) -> bool:
        """Whether no class has a circuit in one of the domains."""
        return not np.nanmax(self.matrix) and any(
            not circuits_of(self.learner, domain, self.setting).node_counts.any()
            for domain in self.domains
        )

    @cached_property
    def matrix(self) -> Matrix:
        """S, with NaN for a class that has no images."""
        if self.second is None or not self.pairs:
            return mean_matrix(self.learner, self.setting)
        matrices = [similarity_matrix(self.learner, *pair, self.setting) for pair in self.pairs]
        return mean_of_known(matrices)

    def cells(self, classes: Sequence[int], setting: Setting) -> Matrix:
        """Return S among a few classes at another setting, without comparing the other classes."""
        matrices = matrices_among(self.learner, self.pairs, setting, classes)
        return mean_of_known(matrices) if self.second else mean_both_ways(matrices)

    @property
    def drift(self) -> Matrix:
        """Each class's drift: 1 − its diagonal cell."""
        return 1 - self.matrix.diagonal()

    @property
    def floor(self) -> NoiseFloor:
        """The noise floor, which is NaN for each class whose noise cannot be measured."""
        return self._floor_and_reason[0]

    @property
    def why_no_floor(self) -> str | None:
        """The reason why no class has a noise floor, if none has."""
        return self._floor_and_reason[1]

    @cached_property
    def found(self) -> Findings:
        """What stands clear of the noise."""
        return findings(self.matrix, self.floor)

    @cached_property
    def order(self) -> NDArray[np.intp]:
        """Classes by falling drift: first those clear of the noise, last those with no floor."""
        return np.lexsort((-self.drift, np.isnan(self.floor.noise), ~self.found.drifting))

    def pair_of(self, row: int, column: int) -> Pair:
        """Return the two domains that show a cell best: lowest on the diagonal, else highest."""
        if self.first and self.second:
            return self.first, self.second
        cells = {}
        for first, second in self.pairs:
            matrix = similarity_matrix(self.learner, first, second, self.setting)
            cells[first, second] = matrix[row, column]
            if self.second is None:  # the mean over the sources is in both orders
                cells[second, first] = matrix[column, row]
        if not cells:
            raise Undefined("There is only one domain. Assess a folder to compare it with.")
        sign = 1 if row == column else -1
        return min(cells, key=lambda pair: np.nan_to_num(sign * cells[pair], nan=np.inf))

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row a class, in `order`, with the class's number as the index."""
        found, noise = self.found, self.floor.noise
        table = pd.DataFrame(
            {
                "class": self.learner.classes,
                "verdict": np.select(
                    [found.drifting, np.isnan(noise)], [DRIFTS, UNTESTED], WITHIN_NOISE
                ),
                "drifting": found.drifting,
                "distinct": found.distinct,
                "drift": self.drift,
                "observed": self.floor.observed,
                "noise": noise,
                "signal_to_noise": found.signal_to_noise,
                "recall": np.diagonal(self.confusion_shares),
                "images": self._sampled,
            }
        )
        return table.iloc[self.order]

    @cached_property
    def entangled_pairs(self) -> list[tuple[int, int]]:
        """The entangled pairs of classes, the most alike first."""
        entangled = self.found.entangled | self.found.entangled.T
        pairs = [(row, column) for row, column in np.argwhere(np.triu(entangled)).tolist()]
        return sorted(pairs, key=_both_ways(self).__getitem__, reverse=True)

    @cached_property
    def confusion(self) -> NDArray[np.int64]:
        """Counts [true, predicted] in the named domains, or else the sources, as far as known."""
        domains = [self.second] if self.second and not self.first else self.domains
        predicted = (name for name in domains if self.learner.has("predictions", name))
        return self.learner.confusion(*predicted)

    @property
    def confusion_shares(self) -> Matrix:
        """The confusion matrix with each row scaled to sum to 1."""
        with np.errstate(invalid="ignore"):
            return self.confusion / self.confusion.sum(axis=1, keepdims=True)

    @property
    def _sampled(self) -> NDArray[np.int64]:
        """The fewest images that a class's circuit was measured on, where it was compared."""
        counts = np.array([extent(self.learner, d, self.setting).images for d in self.domains])
        return np.where(
            np.isnan(self.drift), 0, np.ma.masked_equal(counts, 0).min(axis=0).filled(0)
        )

    @cached_property
    def _floor_and_reason(self) -> tuple[NoiseFloor, str | None]:
        floors, reason = [], None
        for pair in self.pairs:
            try:
                floors.append(pair_floor(self.learner, pair, self.setting))
            except Undefined as missing:
                reason = str(missing)
        if floors:
            return mean_floor(floors), None
        return NoiseFloor(*np.full((2, len(self.learner.classes)), np.nan)), reason


def default_drift(learner: Learner, setting: Setting, domain: str | None = None) -> Drift:
    """Return the drift to a new domain or, with none, between the sources.

    A model with one source has no such mean, and is compared with its latest new domain.
    """
    new_domains = learner.sources_first[len(learner.fold.sources) :]
    if domain is None and not learner.source_pairs and new_domains:
        domain = new_domains[-1]
    return Drift(learner, setting, second=domain)


def drift_views(learner: Learner, setting: Setting, most: int = 16) -> list[Drift]:
    """Return the mean over the sources, and then the pairs of domains that are measured."""
    measured = [
        domain for domain in learner.sources_first if learner.has("effects", domain, setting.units)
    ]
    pairs = [*([(None, None)] if learner.source_pairs else []), *combinations(measured, 2)]
    if not pairs:
        raise Undefined("Circuits have not been measured in two domains.")
    return [Drift(learner, setting, *pair) for pair in pairs[:most]]


def _both_ways(drift: Drift) -> Matrix:
    """Return the higher of each pair's two cells, and 0 on the diagonal or without images."""
    alike = np.nan_to_num(np.fmax(drift.matrix, drift.matrix.T))
    np.fill_diagonal(alike, 0)
    return alike


def _by_clustering(drift: Drift) -> list[int]:
    from scipy.cluster.hierarchy import leaves_list, linkage

    alike = _both_ways(drift)
    distances = (1 - alike[np.triu_indices(len(alike), 1)]).clip(0)
    return leaves_list(linkage(distances, "average")).tolist()


ORDERS: dict[str, Callable[[Drift], list[int]]] = {
    "By name": lambda drift: list(range(len(drift.matrix))),
    "By drift": lambda drift: drift.order.tolist(),
    "Clustered": _by_clustering,
}


def notable(drift: Drift, count: int, always: Sequence[int] = ()) -> set[int]:
    """Return `count` classes: up to half from the most entangled pairs, then the most drifting."""
    entangled = chain.from_iterable(drift.entangled_pairs[: count // 4])
    return set(list(dict.fromkeys([*always, *entangled, *drift.order.tolist()]))[:count])


def featured(learner: Learner, setting: Setting, first: Sequence[int], count: int) -> list[int]:
    """Return up to `count` classes: these `first`, then those that drift most, and never none."""
    classes = list(first)
    with suppress(Undefined):
        classes += drift_views(learner, setting)[0].order.tolist()
    return list(dict.fromkeys(classes))[:count] or [0]


def matching(drift: Drift, text: str, count: int) -> set[int]:
    """Return the classes whose names hold `text`, filled up to `count` with the most alike."""
    names = drift.learner.classes
    found = [i for i, name in enumerate(names) if text.strip().casefold() in name.casefold()]
    if not found:
        return set()
    nearest = np.argsort(-_both_ways(drift)[found].max(axis=0), kind="stable").tolist()
    return set(list(dict.fromkeys(found + nearest))[: max(count, len(found))])


def similarity_axes(drift: Drift, shown: Sequence[int]) -> tuple[Axis, Axis]:
    """Return the rows and the columns of S's heatmap."""
    rows, columns = (Axis(drift.learner.classes, f"Circuit in {end}", shown) for end in drift.ends)
    return rows, columns


def similarity_figure(drift: Drift, shown: Sequence[int]) -> tuple[go.Figure, Axis, Axis]:
    """Return S's heatmap with drift and entanglement marked, and its two axes."""
    rows, columns = similarity_axes(drift, shown)
    marks = [drift_marks(np.diag(drift.found.drifting)), entanglement_marks(drift.found.entangled)]
    return heatmap(drift.matrix, rows, columns, Shading("similarity"), marks), rows, columns


def drift_finding(drift: Drift) -> Markup:
    """Return a sentence on the class that drifts most, if any drifts beyond the noise."""
    if drift.is_empty:
        return markup(
            "The [[circuit|circuits]] are empty: no unit has an [[effect]] on these images."
        )
    between = _between(drift)
    if drift.why_no_floor:
        return markup("[[drift|Drift]] {} cannot be told from [[noise]] here.", between)
    if not drift.found.drifting.any():
        return markup("No class [[drift|drifts]] beyond the [[noise]] {}.", between)
    worst, palest = drift.order[0], np.nanargmax(drift.drift)
    name, change = drift.learner.classes[worst], drift.drift[worst]
    if drift.drift[palest] == change:
        template = "<b>{}</b> [[drift|drifts]] most {}: its [[circuit]] changes by {:.0%}."
        return markup(template, name, between, change)
    return markup(
        "<b>{}</b> [[drift|drifts]] {}: its [[circuit]] changes by {:.0%}. That of <b>{}</b> "
        "changes more, but that may be [[noise|chance]].",
        name,
        between,
        change,
        drift.learner.classes[palest],
    )


def drift_summary(drift: Drift) -> Markup:
    """Return sentences on how many classes drift, and on the most entangled pair."""
    tested, drifting = np.isfinite(drift.floor.noise).sum(), drift.found.drifting.sum()
    count = markup(
        "{} of {} {} beyond the [[noise]].",
        drifting,
        counted(tested, "class") if tested == len(drift.matrix) else f"{tested:,} tested",
        "drifts" if drifting == 1 else "drift",
    )
    pairs = drift.entangled_pairs
    if not pairs:
        return markup("{} No pair is [[entangled]].", count)
    names = listed(drift.learner.classes[index] for index in pairs[0])
    if len(pairs) == 1:
        return markup("{} {} are [[entangled]].", count, names)
    return markup("{} {} are the most alike of {} [[entangled]] pairs.", count, names, len(pairs))


def cell_verdict(drift: Drift, row: int, column: int) -> Markup:
    """Return a sentence on what one cell of S amounts to."""
    value, found = drift.matrix[row, column], drift.found
    if isnan(value):
        return markup("A class has no image here, and so no [[circuit]] to compare.")
    if isnan(found.pair_noise[row, column]):
        verdict = "with no [[noise]] floor to compare it with"
    elif row == column:
        verdict = "[[drift]] beyond the noise" if found.drifting[row] else "within the [[noise]]"
    else:
        verdict = "[[entangled]]" if found.entangled[row, column] else "not [[entangled]]"
    return markup("The circuits' [[similarity]] is {:.2f}: {}.", value, markup(verdict))


def _between(drift: Drift) -> Markup:
    if drift.first:
        return markup("from {} to {}", *drift.ends)
    if drift.second:
        return markup("from the [[source|sources]] to {}", drift.second)
    return markup("between the [[source]] domains")
