"""Effect tables with planted circuits, for tests and benchmarks that need no network."""

import numpy as np

from cas_core.study.effects import EffectTable, Layer, links


def synthetic_table(
    classes=7,
    widths=(128, 128, 128),
    k_max=64,
    groups=4,
    *,
    drift=None,
    entangled=None,
    noise=0.2,
    seed=0,
    domain=0,
    sample=0,
    heads=0,
    images=16,
):
    """One model's (`seed`) table on one draw of images (`sample`) from one domain.

    - `drift`: the share, 0 to 1, of a class's effects that is the domain's own. One number for all
      classes, or {class: share} with 0 for the rest. By default class 0 has 0.8 and the rest 0.01.
    - `entangled`: pairs (i, j) in which j takes most of i's circuit. By default (1, 2).
    - `noise`: the deviation of a group's effects, relative to a typical effect.
    - `heads`: attention heads at each site, beside the neurons.
    - `images`: a class's images, dealt out to the groups; one number, or one a class.
    """
    layers = tuple(
        Layer(f"block{site}", kind, size)
        for site, width in enumerate(widths)
        for kind, size in (("head", heads), ("neuron", width))
        if size
    )
    if entangled is None:
        entangled = [(1, 2)] if classes > 2 else []
    own_share = _drift_by_class(drift, classes)[:, None]
    counts = (np.broadcast_to(images, classes) + np.arange(groups)[::-1, None]) // groups
    learner = np.random.default_rng([seed, 0])
    style = np.random.default_rng([seed, 1, domain])
    draw = np.random.default_rng([seed, 2, domain, sample])

    nodes, kept = [], []
    for depth, layer in enumerate(layers):
        shared = learner.laplace(size=(classes, layer.width))
        for i, j in entangled:
            shared[j] = 0.9 * shared[i] + np.sqrt(1 - 0.9**2) * shared[j]
        own = style.laplace(size=shared.shape)
        mean = np.sqrt(1 - own_share) * shared + np.sqrt(own_share) * own
        measured = mean + noise * draw.laplace(size=(groups, *mean.shape))
        # Later sites have larger effects, as in trained models.
        nodes.append((0.02 * 1.5**depth * measured * (counts > 0)[..., None]).astype(np.float32))
        strength = np.abs(np.einsum("gc,gcu->cu", counts, nodes[-1]))
        kept.append(np.sort(np.argsort(-strength, kind="stable")[:, :k_max]).astype(np.int32))

    edges = []
    for source, target in links(layers):
        wiring = learner.normal(0, 0.1, (layers[source].width, layers[target].width))
        block = wiring.astype(np.float32)[kept[source][:, :, None], kept[target][:, None, :]]
        sent, received = (np.take_along_axis(nodes[i], kept[i][None], 2) for i in (source, target))
        edges.append(sent[..., None] * np.abs(received)[:, :, None] * block)
    exact = tuple(np.ones((classes, layer.width), bool) for layer in layers)
    scales = tuple(np.ones(classes, np.float32) for _ in edges)
    return EffectTable(layers, counts, tuple(nodes), tuple(kept), exact, tuple(edges), scales)


def _drift_by_class(drift, classes):
    if drift is None:
        return np.r_[0.8, np.full(classes - 1, 0.01)]
    if isinstance(drift, dict):
        return np.array([drift.get(i, 0.0) for i in range(classes)])
    return np.full(classes, float(drift))
