"""The treelet kernel: the small trees that two circuits share, weighted by their matches.

Every shape but the single node is a star: a centre with a edges in and b edges out. The edge is
(0, 1), the chain (1, 1), and the fans (0, 2) and (2, 0). A star's placements at one centre sum to
e_a(matches in) · e_b(matches out), where e_n is the elementary symmetric polynomial, so nothing
is enumerated. There are two ways to the same sums, and `similarity` takes the quicker:

- By pair, for few classes: align the two circuits' K × K blocks, and tally their matches.
- By unit, for many: spread the sizes of a unit's edges over one column for each neighbour and
  sign. One matrix product over the classes that keep the unit then gives its summed matches m for
  all of their pairs, and a fan is half of (Σm)² − Σm².
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from cas_core.circuits.kernels.matching import (
    Matches,
    Pairs,
    Progress,
    combine,
    compare,
    edge_slots,
    ignore_progress,
    normalised,
    seconds_by_pair,
    signs_only,
)
from cas_core.errors import CasError
from cas_core.metrics import Matrix
from cas_core.study.effects import Circuits, batches, links

# Where the fans' sum is a smaller share than this of Σm², float32 leaves too few of its digits.
_SMALLEST_SHARE = 1e-2
LARGEST_SIZE = 5  # edges, as in the published treelet kernel


def similarity(
    first: Circuits,
    second: Circuits,
    pairs: Pairs,
    progress: Progress = ignore_progress,
    *,
    size: int = 2,
    weighted: bool = True,
) -> Matrix:
    """Return each pair's κ from k_s(G, H) = Σ over placements of s, Π of its edges' matches.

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
    """Return roughly how long `similarity` takes on every pair."""
    return min(_seconds_by_unit(first, second), seconds_by_pair(first, second))


def _seconds_by_unit(first: Circuits, second: Circuits) -> float:
    """Return the cost of the loop over units, of spreading the edges, and of the products."""
    units = sum(layer.width for layer in first.layers)
    an_edge = 2e-8 * (len(first) + len(second)) + 3e-10 * len(first) * len(second)
    return 1.2e-4 * units + an_edge * edge_slots(first)


def _compare_by_unit(first: Circuits, second: Circuits, pairs: Pairs, progress: Progress) -> Matrix:
    """Return κ the quick way for many classes. Pairs whose fans it cannot resolve go by pair."""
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
    """Return the node's sum, then those of the stars (a, b) by their number of edges and by a."""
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
    """Return e_1 to e_size of each row. Nothing is subtracted, so rounding cannot invent a fan."""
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


def gram_sums(first: Circuits, second: Circuits, progress: Progress) -> Matrix:
    """Return k_s [5, c, c′] of normalised circuits for node, edge, fan-out, chain and fan-in.

    With I_u and O_u the summed matches m into and out of unit u, the last four are Σ O_u,
    (Σ O_u² − Σ m²) / 2, Σ I_u O_u and (Σ I_u² − Σ m²) / 2.
    """
    sums = np.zeros((6, len(first) * len(second)), np.float32)
    node, edge, fan_out, chain, fan_in, squares = sums
    for depth, layer in enumerate(first.layers):
        node += _matches(
            *(_spread(x.effects[depth], x.units[depth], layer.width) for x in (first, second))
        )
        stars = zip(_stars(first, depth), _stars(second, depth), strict=True)
        for unit, ((rows, ours), (columns, theirs)) in enumerate(stars):
            cells = (rows[:, None] * len(second) + columns).ravel()
            summed = {side: _matches(ours[side], theirs[side]) for side in ours}
            if len(summed) == 2:
                np.add.at(chain, cells, summed["in"] * summed["out"])
            if "in" in summed:
                np.add.at(fan_in, cells, _square(summed["in"]))
            if "out" in summed:
                np.add.at(edge, cells, summed["out"])
                np.add.at(fan_out, cells, _square(summed["out"]))
                np.add.at(squares, cells, _matches(_square(ours["out"]), _square(theirs["out"])))
            progress((depth + (unit + 1) / layer.width) / len(first.layers))
    for fans in (fan_out, fan_in):
        fans[:] = (fans - squares) / 2
    return sums[:5].reshape(5, len(first), len(second)).astype(np.float64)


def own_gram_sums(circuits: Circuits) -> tuple[Matrix, NDArray[np.bool_]]:
    """Return each circuit's sums [5, c] against itself, and whether rounding spoils its fans."""
    sums = np.zeros((6, len(circuits)))
    node, edge, fan_out, chain, fan_in, squares = sums
    node += sum(np.vecdot(effects, effects) for effects in circuits.effects)
    has_fans = np.zeros((2, len(circuits)), bool)
    arriving: dict[int, Matrix] = {}
    for (source, target), weights in zip(links(circuits.layers), circuits.weights, strict=True):
        outs, ins = np.empty(weights.shape[:2]), np.empty(weights.shape[::2])
        for batch in batches(len(circuits), weights[0].size):
            matches = np.square(weights[batch])
            outs[batch], ins[batch] = np.einsum("cuv->cu", matches), matches.sum(axis=1)
            squares[batch] += np.vecdot(matches, matches).sum(axis=1, dtype=np.float64)
            edges = [np.count_nonzero(block) for block in matches > 0]
            has_fans[:, batch] |= [edges > np.count_nonzero(x[batch], axis=1) for x in (outs, ins)]
        edge += outs.sum(axis=1)
        fan_out += np.vecdot(outs, outs)
        fan_in += np.vecdot(ins, ins)
        if source in arriving:
            chain += np.vecdot(arriving[source], outs)
        arriving[target] = ins
    fans = (sums[[2, 4]] - squares) / 2 * has_fans
    sums[[2, 4]] = fans
    spoilt_out, spoilt_in = has_fans & (fans < _SMALLEST_SHARE * squares)
    return sums[:5], spoilt_out | spoilt_in


def _stars(circuits: Circuits, depth: int) -> Iterator[tuple[NDArray, dict[str, NDArray]]]:
    """For each unit of a layer: the classes that keep it, and their edges in and out, spread."""
    sides = {}
    for (source, target), weights in zip(links(circuits.layers), circuits.weights, strict=True):
        if source == depth:
            sides["out"] = weights.reshape(-1, weights.shape[2]), target
        if target == depth:
            sides["in"] = np.ascontiguousarray(weights.mT).reshape(-1, weights.shape[1]), source
    units = circuits.units[depth]
    order = np.argsort(units, axis=None, kind="stable")
    ends = np.bincount(units.ravel(), minlength=circuits.layers[depth].width).cumsum()
    for places in np.split(order, ends[:-1]):
        classes = places // units.shape[1]
        spread = {
            side: _spread(
                rows.take(places, 0), circuits.units[far][classes], circuits.layers[far].width
            )
            for side, (rows, far) in sides.items()
        }
        yield classes, spread


def _spread(values: NDArray, units: NDArray, width: int) -> NDArray:
    """[n, 2 · width]: the size of each value, in the column for its unit and its sign."""
    places = units + np.arange(0, len(values) * width, width, dtype=np.int32)[:, None]
    places *= 2
    places += values < 0
    spread = np.zeros((len(values), 2 * width), np.float32)
    spread.ravel()[places.astype(np.intp).ravel()] = np.abs(values).ravel()
    return spread


def _square(scratch: NDArray) -> NDArray:
    return np.square(scratch, out=scratch)


def _matches(ours: NDArray, theirs: NDArray) -> NDArray[np.float32]:
    return (ours @ theirs.T).ravel()
