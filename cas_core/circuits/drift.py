"""Which of a model's classes drift and which are entangled, held against the noise.

Which classes a similarity map shows, and in which order.

The similarity matrix S as a figure.

What is said of drift and entanglement. Nothing within the noise is called a finding.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import isnan
from typing import NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import NDArray

from cas_core.circuits.noise import Findings, NoiseFloor, Pair, findings, mean_floor, pair_floor
from cas_core.circuits.similarity import circuits_of, mean_matrix, similarity_matrix
from cas_core.display.heatmaps import Axis, Shading, drift_marks, entanglement_marks, heatmap
from cas_core.display.text import Markup, counted, listed, markup
from cas_core.errors import Undefined
from cas_core.estimates.rates import confusion_in
from cas_core.metrics import Matrix
from cas_core.settings.measurements import Setting
from cas_core.study.effects import FEWEST_IMAGES
from cas_core.study.learner import Learner, extent

DRIFTS, WITHIN_NOISE, UNTESTED = "drifts", "within noise", "no noise floor"


MOST_LEGIBLE = 22


class Tally(NamedTuple):
    """Numbers of classes."""

    tested: int  # against a noise floor
    drifting: int
    distinct: int


@dataclass(frozen=True, eq=False)
class Drift:
    """S for one `pair` of domains, or its mean over the pairs of sources.

    With `to`, it is the mean from each source to that domain. A source is compared with the other
    sources alone, so no held-out image reaches its drift.
    """

    learner: Learner
    setting: Setting
    pair: Pair | None = None
    to: str | None = None

    @property
    def pairs(self) -> list[Pair]:
        if self.to is None:
            return [self.pair] if self.pair else self.learner.source_pairs
        return [pair for pair in combinations(self.domains, 2) if self.to in pair]

    @property
    def domains(self) -> Sequence[str]:
        sources = self.learner.fold.sources
        return self.pair or (sources if self.to in (None, *sources) else (*sources, str(self.to)))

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
        if self.pair:
            return similarity_matrix(self.learner, *self.pair, self.setting)
        if self.to is None or not self.pairs:
            return mean_matrix(self.learner, self.setting)
        matrices = [similarity_matrix(self.learner, *pair, self.setting) for pair in self.pairs]
        return np.ma.masked_invalid(matrices).mean(axis=0).filled(np.nan)

    @property
    def drift(self) -> Matrix:
        return 1 - self.matrix.diagonal()

    @property
    def floor(self) -> NoiseFloor:
        """NaN for each class whose noise cannot be measured."""
        return self._floor_and_reason[0]

    @property
    def why_no_floor(self) -> str | None:
        return self._floor_and_reason[1]

    @cached_property
    def found(self) -> Findings:
        return findings(self.matrix, self.floor)

    @cached_property
    def order(self) -> NDArray[np.intp]:
        """Classes by falling drift: first those clear of the noise, last those with no floor."""
        return np.lexsort((-self.drift, np.isnan(self.floor.noise), ~self.found.drifting))

    @property
    def passed_over(self) -> int | None:
        """The class that changes most, if that may be chance while another's drift is not."""
        palest, drifting = int(np.nanargmax(self.drift)), self.found.drifting
        return palest if drifting.any() and not drifting[palest] else None

    @property
    def tally(self) -> Tally:
        flags = np.isfinite(self.floor.noise), self.found.drifting, self.found.distinct
        return Tally(*(int(flag.sum()) for flag in flags))

    @property
    def too_few(self) -> pd.Series:
        """For each row of `classes`, whether it lacks a noise floor for want of images."""
        return (self.classes["verdict"] == UNTESTED) & (self.classes["images"] < FEWEST_IMAGES)

    def pair_of(self, row: int, column: int) -> Pair:
        """The two domains that show a cell best: its lowest on the diagonal, else its highest."""
        if self.pair:
            return self.pair
        cells = {}
        for first, second in self.pairs:
            matrix = similarity_matrix(self.learner, first, second, self.setting)
            cells[first, second], cells[second, first] = matrix[row, column], matrix[column, row]
        sign = 1 if row == column else -1
        return min(cells, key=lambda pair: np.nan_to_num(sign * cells[pair], nan=np.inf))

    @cached_property
    def classes(self) -> pd.DataFrame:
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
    def class_pairs(self) -> pd.DataFrame:
        """One row a pair of classes, at the higher of its two cells; the entangled ones first."""
        matrix, found = self.matrix, self.found
        upper, lower = np.triu_indices(len(matrix), 1)
        swap = np.nan_to_num(matrix[lower, upper]) > np.nan_to_num(matrix[upper, lower])
        rows, columns = np.where(swap, lower, upper), np.where(swap, upper, lower)
        names, counts = np.array(self.learner.classes, object), self.confusion
        images = counts.sum(axis=1)
        with np.errstate(invalid="ignore"):
            confused = (counts + counts.T)[rows, columns] / (images[rows] + images[columns])
        table = pd.DataFrame(
            {
                "row": rows,
                "column": columns,
                "class": names[rows],
                "other": names[columns],
                "entangled": found.entangled[rows, columns],
                "similarity": matrix[rows, columns],
                "excess": found.excess[rows, columns],
                "noise": found.pair_noise[rows, columns],
                "confused": confused,
                "images": images[rows] + images[columns],
            }
        )
        table = table.dropna(subset="similarity")
        return table.sort_values(["entangled", "similarity"], ascending=False, ignore_index=True)

    @cached_property
    def confusion(self) -> NDArray[np.int64]:
        """Counts [true, predicted] in `to`, or else in these domains, as far as predicted yet."""
        domains = self.domains if self.to is None else [self.to]
        predicted = (name for name in domains if self.learner.has("predictions", name))
        return confusion_in(self.learner, *predicted)

    @property
    def confusion_shares(self) -> Matrix:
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


def drift_views(learner: Learner, setting: Setting, most: int = 16) -> list[Drift]:
    """The mean over the sources, then the pairs of domains that are measured."""
    measured = [
        domain for domain in learner.sources_first if learner.has("effects", domain, setting.units)
    ]
    pairs = [*([None] if learner.source_pairs else []), *combinations(measured, 2)]
    if not pairs:
        raise Undefined("Circuits have not been measured in two domains.")
    return [Drift(learner, setting, pair) for pair in pairs[:most]]


def _both_ways(drift: Drift) -> Matrix:
    """The higher of each pair's two cells, and 0 for a class with itself or with no images."""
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
    """`count` classes: the most drifting, and up to half from the most entangled pairs."""
    pairs = drift.class_pairs.query("entangled").head(count // 4)
    wanted = [*always, *pairs[["row", "column"]].to_numpy().ravel().tolist(), *drift.order.tolist()]
    return set(list(dict.fromkeys(wanted))[:count])


def featured(learner: Learner, setting: Setting, first: Sequence[int], count: int) -> list[int]:
    """Up to `count` classes: these `first`, then those that drift most, and never none."""
    classes = list(first)
    with suppress(Undefined):
        classes += drift_views(learner, setting)[0].order.tolist()
    return list(dict.fromkeys(classes))[:count] or [0]


def matching(drift: Drift, text: str, count: int) -> set[int]:
    """The classes whose names hold `text`, filled up to `count` with those most like them."""
    names = drift.learner.classes
    found = [i for i, name in enumerate(names) if text.strip().casefold() in name.casefold()]
    if not found:
        return set()
    nearest = np.argsort(-_both_ways(drift)[found].max(axis=0), kind="stable").tolist()
    return set(list(dict.fromkeys(found + nearest))[: max(count, len(found))])


def similarity_axes(drift: Drift, shown: Sequence[int]) -> tuple[Axis, Axis]:
    sources = drift.learner.fold.sources
    titles = [name if name in sources else f"{name} (held out)" for name in drift.pair or ()]
    first, second = titles or ("In one source domain", "In another")
    return Axis(drift.learner.classes, first, shown), Axis(drift.learner.classes, second, shown)


def similarity_figure(drift: Drift, shown: Sequence[int]) -> tuple[go.Figure, Axis, Axis]:
    rows, columns = similarity_axes(drift, shown)
    marks = [drift_marks(np.diag(drift.found.drifting)), entanglement_marks(drift.found.entangled)]
    return heatmap(drift.matrix, rows, columns, Shading("similarity"), marks), rows, columns


def between(drift: Drift) -> Markup:
    if drift.pair:
        return markup("from {} to {}", *drift.pair)
    return markup("between the [[source]] domains")


def drift_finding(drift: Drift) -> Markup:
    """One sentence on the class that drifts most, if one does."""
    worst = drift.order[0]
    if drift.is_empty:
        return markup(
            "The [[circuit|circuits]] are empty: no unit has an [[effect]] on these images."
        )
    if drift.why_no_floor:
        return markup("[[drift|Drift]] {} cannot be told from [[noise]] here.", between(drift))
    if not drift.tally.drifting:
        return markup("No class [[drift|drifts]] beyond the [[noise]] {}.", between(drift))
    return markup(
        "<b>{}</b> [[drift|drifts]] most {}: its [[circuit]] changes by {:.0%}.",
        drift.learner.classes[worst],
        between(drift),
        drift.drift[worst],
    )


def passed_over(drift: Drift) -> Markup:
    """Why the palest diagonal cell is not the finding, where it is not."""
    if drift.passed_over is None:
        return Markup()
    template = "<b>{}</b> changes more, but that may be [[noise|chance]]. "
    return markup(template, drift.learner.classes[drift.passed_over])


def drift_summary(drift: Drift) -> Markup:
    """How many classes drift and are distinct, and the most entangled pair."""
    (tested, drifting, distinct), pairs = drift.tally, drift.class_pairs.query("entangled")
    entangled = markup("No pair is [[entangled]].")
    if len(pairs):
        names = listed(pairs.iloc[0][["class", "other"]])
        which = "the only" if len(pairs) == 1 else f"the most alike of {len(pairs):,}"
        entangled = markup("{} are {} [[entangled]] pair{}.", names, which, "s" * (len(pairs) > 1))
    return markup(
        "{}{} of {} {} beyond the [[noise]]; {} {} a [[distinct]] circuit. {}",
        passed_over(drift),
        drifting,
        counted(tested, "class", "classes") + " tested" * (tested < len(drift.classes)),
        "drifts" if drifting == 1 else "drift",
        distinct,
        "keeps" if distinct == 1 else "keep",
        entangled,
    )


def cell_verdict(drift: Drift, row: int, column: int) -> Markup:
    """What one cell of S amounts to."""
    value, found = drift.matrix[row, column], drift.found
    if isnan(found.pair_noise[row, column]):
        verdict = "with no [[noise]] floor to compare it with"
    elif row == column:
        verdict = "[[drift]] beyond the noise" if found.drifting[row] else "within the [[noise]]"
    else:
        verdict = "[[entangled]]" if found.entangled[row, column] else "not [[entangled]]"
    opening = "[[similarity|Similarity]]" if drift.pair else "Mean [[similarity]]"
    return markup(f"{opening} {{:.2f}}: {verdict}.", value)
