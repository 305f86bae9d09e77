"""Small circuits, and the kernels' definitions written out plainly to test the fast ones."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from math import hypot, prod, sqrt

import numpy as np

from cas_core.study.effects import Circuits, Layer, links

NEURONS = (Layer("a", "neuron", 7), Layer("b", "neuron", 5), Layer("c", "neuron", 6))
# Heads run over four sites and neurons over the last three.
HEADS_AND_NEURONS = (
    Layer("z", "head", 3),
    *(layer for neurons in NEURONS for layer in (Layer(neurons.site, "head", 3), neurons)),
)


def random_circuits(count, seed, layers=NEURONS, k=4, density=0.7, filled=0.9):
    """Mostly positive values, so that pairs share much; some slots and edges are empty."""
    rng = np.random.default_rng(seed)
    units = [
        np.array([rng.permutation(layer.width)[:k] for _ in range(count)], np.int32)
        for layer in layers
    ]

    def values(shape, share):
        return (rng.normal(0.7, 1, shape) * (rng.random(shape) < share)).astype(np.float32)

    effects = [values(slots.shape, filled) for slots in units]
    present = [(effects[u] != 0)[:, :, None] & (effects[v] != 0)[:, None] for u, v in links(layers)]
    weights = [values(both.shape, density) * both for both in present]
    return Circuits(layers, tuple(units), tuple(effects), tuple(weights))


def positive_circuits(count, seed, layers=NEURONS, k=4):
    """What GraKeL's random walk can take: positive edges, and equal nodes."""
    circuits = random_circuits(count, seed, layers, k, filled=1)
    return replace(
        circuits,
        effects=tuple(map(np.ones_like, circuits.effects)),
        weights=tuple(map(np.abs, circuits.weights)),
    )


def plain(circuits, index):
    """({node: Δ}, {(node, node): w}), each layer and link at unit norm. A node is (layer, unit)."""
    names = [[(i, int(u)) for u in units[index]] for i, units in enumerate(circuits.units)]
    nodes, edges = {}, {}
    for layer, effects in zip(names, circuits.effects, strict=True):
        nodes |= _unit_norm(dict(zip(layer, effects[index].tolist(), strict=True)))
    for (u, v), weights in zip(links(circuits.layers), circuits.weights, strict=True):
        ends = [(source, target) for source in names[u] for target in names[v]]
        edges |= _unit_norm(dict(zip(ends, weights[index].ravel().tolist(), strict=True)))
    return nodes, edges


def matches(ours, theirs):
    return {key: ours[key] * theirs[key] for key in ours if ours[key] * theirs.get(key, 0) > 0}


def enumerated_stars(g, h, size=2):
    """{shape: sum}, from every set of up to `size` shared edges that meet in one node."""
    sums = defaultdict(float, node=sum(matches(g[0], h[0]).values()))
    edges = matches(g[1], h[1])
    sums["edge"] = sum(edges.values()) if size else 0
    for centre in g[0]:
        touching = [edge for edge in edges if centre in edge]
        for count in range(2, size + 1):
            for star in combinations(touching, count):
                arriving = sum(target == centre for _, target in star)
                sums[arriving, count] += prod(edges[edge] for edge in star)
    return sums


def grakel_walks(g, h):
    """{length: sum} for `positive_circuits` of three sites, up to a factor that cosines cancel."""
    from grakel.kernels import RandomWalkLabeled

    graphs = [
        (
            np.array([[edges.get((u, v), 0) for v in nodes] for u in nodes]),
            {i: 1000 * layer + unit for i, (layer, unit) in enumerate(nodes)},
        )
        for nodes, edges in (g, h)
    ]
    kernels = (RandomWalkLabeled(method_type="baseline", p=steps) for steps in (1, 2))
    one, two = (kernel.fit(graphs[:1]).transform(graphs[1:]).item() for kernel in kernels)
    # GraKeL counts a walk of no edges for every pair of nodes, whatever their labels.
    return {0: len(g[0].keys() & h[0].keys()), 1: one - len(g[0]) * len(h[0]), 2: two - one}


def plain_similarity(shape_sums, first, second):
    """S from `shape_sums(g, h)`: cosines by shape, over the root of the numbers of shapes."""

    def with_own_sums(circuits):
        graphs = [plain(circuits, i) for i in range(len(circuits))]
        return [(g, {s: own for s, own in shape_sums(g, g).items() if own}) for g in graphs]

    def kappa(g, ours, h, theirs):
        shared = shape_sums(g, h)
        total = sum(shared[s] / sqrt(ours[s] * theirs[s]) for s in ours.keys() & theirs.keys())
        return total / sqrt(len(ours) * len(theirs) or 1)

    columns = with_own_sums(second)
    return np.array([[kappa(*row, *column) for column in columns] for row in with_own_sums(first)])


def _unit_norm(values):
    norm = hypot(*values.values())
    return {key: value / norm for key, value in values.items() if value}
