"""A kernel: the weighted Jaccard overlap of two circuits' units, and of their edges.

cas rank demo --plugin examples/jaccard_kernel.py --kernel jaccard
cas app --plugin examples/jaccard_kernel.py
"""

from collections.abc import Hashable, Iterable

import networkx as nx

from cas_core import register_kernel

Shares = dict[Hashable, float]


def shares(values: Iterable[tuple[Hashable, float]]) -> Shares:
    """Each element's share of the total size. One that changes its sign is another element."""
    sizes = {(element, value > 0): abs(value) for element, value in values}
    total = sum(sizes.values())
    return {element: size / total for element, size in sizes.items()}


def overlap(first: Shares, second: Shares) -> float:
    """Σ min / Σ max. Both sum to 1, so Σ max = 2 − Σ min."""
    if not first and not second:
        return 1.0
    common = sum(min(share, second.get(element, 0)) for element, share in first.items())
    return common / (2 - common)


@register_kernel("jaccard", label="Weighted Jaccard")
def jaccard(first: nx.DiGraph, second: nx.DiGraph) -> float:
    units = [shares(circuit.nodes(data="effect")) for circuit in (first, second)]
    edges = [
        shares(((u, v), weight) for u, v, weight in circuit.edges(data="weight"))
        for circuit in (first, second)
    ]
    return (overlap(*units) + overlap(*edges)) / 2
