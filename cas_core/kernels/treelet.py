"""The treelet kernel: small trees that two circuits share, weighted by their matches.

Every shape but the single node is a star: a centre with a edges in and b edges out. The edge is
(0, 1), the chain (1, 1), the fans (0, 2) and (2, 0). A star's placements at one centre sum to
e_a(matches in) · e_b(matches out), where e_n is the elementary symmetric polynomial, so nothing
is enumerated.
"""

from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.circuit import Circuits
from cas_core.circuits.layers import links
from cas_core.errors import CasError
from cas_core.kernels.matching import (
    Matches,
    combine,
    compare,
    edge_slots,
    normalised,
    seconds_by_pair,
    signs_only,
)
from cas_core.kernels.pairs import Matrix, Pairs, Progress, ignore_progress
from cas_core.kernels.treelet_gram import gram_sums, own_gram_sums

LARGEST_SIZE = 5


def similarity(
    first: Circuits,
    second: Circuits,
    pairs: Pairs,
    progress: Progress = ignore_progress,
    *,
    size: int = 2,
    weighted: bool = True,
) -> Matrix:
    """[pairs]: κ from k_s(G, H) = Σ over placements of shape s, Π over its edges, of the match.

    The shapes are the node and the stars of up to `size` edges, and `matching.combine` adds them.
    Unweighted, only signs count. The CAS paper names the kernel (Gaüzère, Brun and Villemin, 2012)
    without defining it for circuits, so this form is ours.
    """
    if not 0 <= size <= LARGEST_SIZE:
        raise CasError(f"A treelet has 0 to {LARGEST_SIZE} edges, not {size}.")
    if not weighted:
        first, second = signs_only(first), signs_only(second)
    dtype = np.float32 if size <= 2 else np.float64  # products of many matches underflow
    first, second = normalised(first, dtype), normalised(second, dtype)
    quicker_by_unit = _seconds_by_unit(first, second) < seconds_by_pair(first, second)
    if size == 2 and quicker_by_unit and pairs.size == len(first) * len(second):
        return _compare_by_unit(first, second, pairs, progress)
    return compare(partial(_tally, size=size), first, second, pairs, progress)


def estimated_seconds(first: Circuits, second: Circuits) -> float:
    return min(_seconds_by_unit(first, second), seconds_by_pair(first, second))


def _seconds_by_unit(first: Circuits, second: Circuits) -> float:
    """A loop over units, spreading each circuit's edges, and the products for each pair."""
    units = sum(layer.width for layer in first.layers)
    an_edge = 2e-8 * (len(first) + len(second)) + 3e-10 * len(first) * len(second)
    return 1.2e-4 * units + an_edge * edge_slots(first)


def _compare_by_unit(first: Circuits, second: Circuits, pairs: Pairs, progress: Progress) -> Matrix:
    """The quick way for many classes. Pairs whose fans it cannot resolve are taken again."""
    (first_own, first_spoilt), (second_own, second_spoilt) = map(own_gram_sums, (first, second))
    sums = gram_sums(first, second, progress)[:, pairs.rows, pairs.columns]
    spoilt = first_spoilt[pairs.rows] | second_spoilt[pairs.columns]
    values = combine(sums, first_own.clip(0), second_own.clip(0), pairs)
    if spoilt.any():
        again = Pairs(pairs.rows[spoilt], pairs.columns[spoilt])
        tally = partial(_tally, size=2)
        values[spoilt] = compare(tally, first, second, again, lambda _: progress(1.0))
    return values


def _tally(matches: Matches, size: int) -> NDArray:
    """The node's sum, then those of the stars (a, b) by their number of edges and then by a."""
    ins, outs = {}, {}
    for (source, target), edges in zip(links(matches.layers), matches.edges, strict=True):
        outs[source] = _row_polynomials(edges, size)
        ins[target] = _row_polynomials(edges.mT, size)

    stars = [(a, n - a) for n in range(1, size + 1) for a in range(n + 1) if (a, n) != (1, 1)]
    sums = np.zeros((1 + len(stars), len(matches.nodes[0])))
    for layer, nodes in enumerate(matches.nodes):
        sums[0] += nodes.sum(axis=1)
        no_edge = [np.ones_like(nodes)]
        inward, outward = no_edge + ins.get(layer, []), no_edge + outs.get(layer, [])
        for shape, (a, b) in enumerate(stars, start=1):
            if a < len(inward) and b < len(outward):
                sums[shape] += np.vecdot(inward[a], outward[b])
    return sums


def _row_polynomials(edges: NDArray, size: int) -> list[NDArray]:
    """e_1 to e_size of each row. Nothing is subtracted, so rounding cannot invent a fan."""
    before = _strictly_before(edges.shape[2], edges.dtype)
    polynomials = [edges @ np.ones(edges.shape[2], edges.dtype)]
    ending_at = edges
    for degree in range(2, size + 1):
        earlier = ending_at @ before
        polynomials.append(np.einsum("nuv,nuv->nu", earlier, edges))
        if degree < size:
            ending_at = earlier * edges
    return polynomials


@cache
def _strictly_before(k: int, dtype: np.dtype) -> NDArray:
    """A product with this matrix is an exclusive running sum, several times faster than cumsum."""
    return np.triu(np.ones((k, k), dtype), 1)
