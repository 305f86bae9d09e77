"""Learns a network's concepts, and measures them: values, maps, knock-outs and edges.

1. Take each site's output at every patch. Where the head does not read the last site's mean, as
   behind a class token, its features are one more layer, with a single position.
2. Factorise each layer by scikit-learn's NMF, as CRAFT does (Fel et al., CVPR 2023). Signed
   activations are centred and split into their positive and negative parts first.
3. In the head's layer, factorise each position's class evidence along with it. Plain NMF spends
   its concepts on what varies most, and leaves a third of a class's fall unexplained. This is ours.
4. To remove a concept, subtract its value times its direction at every position.
"""

import math
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cas_core.data.splits import rows_of
from cas_core.engine.extraction.passes import measuring, over_images
from cas_core.engine.feeds import as_images
from cas_core.engine.loaded import Loaded, warm
from cas_core.engine.networks.network import Edit, Network, Trace, unchanged
from cas_core.metrics import Floats
from cas_core.settings.measurements import ImageSet
from cas_core.settings.tasks import (
    AblateConcepts,
    Attention,
    FitConcepts,
    FittedConcepts,
    KnockOutConcept,
    MapConcept,
    MeasureConcepts,
)
from cas_core.study.concepts import PLACES, Dictionary, Place, dictionaries_in
from cas_core.study.files import Arrays

# The head's layer tells the story. With half as many, any five are a large part of the model.
HEAD_CONCEPTS, _EARLIER_CONCEPTS = 80, 24
_EVIDENCE = 0.3  # the class evidence's norm, as a share of the activations'. More blurs concepts
_MOST_ROWS, _ITERATIONS = 2500, 60  # of NMF: thirty positions a concept, in a second or two
_SIGNED = 0.1  # activations count as signed once this share of their energy is below zero


def factorise(activations: Floats, count: int, head: Floats | None = None) -> Dictionary:
    """Return up to `count` concepts of activations [n, d]. `head` [c, d] reads them, if given."""
    from sklearn.decomposition import NMF  # takes a second, and few workers need it
    from sklearn.exceptions import ConvergenceWarning

    rows = np.random.default_rng(0).permutation(len(activations))[:_MOST_ROWS]
    sample, width = activations[rows], activations.shape[1]
    is_signed = np.square(sample.clip(max=0)).sum() > _SIGNED * np.square(sample).sum()
    centre = sample.mean(axis=0) if is_signed else np.zeros(width, np.float32)
    evidence = np.zeros((width, 0), np.float32)
    if head is not None:
        evidence = (head - head.mean(axis=0)).T
        sizes = np.linalg.norm(sample - centre), np.linalg.norm((sample - centre) @ evidence)
        evidence = evidence * np.float32(_EVIDENCE * sizes[0] / (sizes[1] or 1))
    unfitted = Dictionary(centre, evidence, basis=sample[:0], directions=sample[:0])
    solver = NMF(min(count, *sample.shape), init="nndsvda", max_iter=_ITERATIONS, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        basis = solver.fit(unfitted.lifted(sample)).components_
    lengths = np.linalg.norm(basis, axis=1, keepdims=True)
    fitted = unfitted._replace(basis=basis / np.where(lengths > 0, lengths, 1))
    directions = np.linalg.lstsq(fitted.values(sample), sample - centre)[0]
    return fitted._replace(directions=directions)


class _Layers:
    """The activations of one pass that have concepts: each site's patches, and the features."""

    def __init__(self, network: Network, prefixed: Tensor) -> None:
        self.network = network
        self.trace: Trace = network.trace(prefixed)
        self.logits = network.head(self.trace.features)
        # Indices into the network's own layers. A class token alone is no grid.
        self.sites = [
            index
            for index, layer in enumerate(network.layers)
            if layer.kind == "channel" and _patches(self.trace.units[index]).shape[1] > 1
        ]
        self.patches = [_array(_patches(self.trace.units[index])) for index in self.sites]
        self.features = _array(self.trace.features)[:, None]

    @property
    def head_reads_last_site(self) -> bool:
        """Whether the features are just the last site's mean over its patches."""
        if not self.patches or self.patches[-1].shape[2] != self.features.shape[2]:
            return False
        gap = self.patches[-1].mean(axis=1, keepdims=True) - self.features
        return bool(np.linalg.norm(gap) <= 1e-3 * np.linalg.norm(self.features))

    def activations(self, layers: int) -> list[Floats]:
        """Return [n, positions, d] for each of so many layers of concepts."""
        return [*self.patches, self.features][:layers]

    def features_without(self, layer: int, removed: Floats, edit: Edit = unchanged) -> Tensor:
        """Return the features once `removed` [n, patches, d] is subtracted from a site's layer."""
        site = self.sites[layer]
        units = self.trace.units[site].clone()
        _patches(units).sub_(torch.from_numpy(removed).to(units))
        return self.network.resume(site, self.trace.streams[site], units, edit)


def _patches(units: Tensor) -> Tensor:
    """Return a site's units as [n, patches, d], without its class and register tokens."""
    return units[:, -(math.isqrt(units.shape[1]) ** 2) :, :, 0]


def _array(values: Tensor) -> Floats:
    return values.float().cpu().numpy()


def _network(loaded: Loaded) -> Network:
    return loaded.network.with_units("backbone")


def _passes(loaded: Loaded, domain: str, ids: Sequence[int]) -> Iterator[_Layers]:
    """Yield a pass for each batch of a domain's images, in the order of `ids`."""
    fold, network = loaded.learner.fold, _network(loaded)
    rows = rows_of(loaded.catalog(domain), fold, ImageSet(domain=domain, split="all"))
    distinct, first = np.unique(rows["id"], return_index=True)
    positions, feed = first[np.searchsorted(distinct, ids)], loaded.feed(rows, domain)
    size = loaded.images(domain).batch_size
    for start in range(0, len(positions), size):
        prefixed = feed.take(positions[start : start + size])
        with measuring(network):
            passes = list(over_images(network, prefixed, lambda batch: _Layers(network, batch)))
        yield from passes


def fit_concepts(request: FitConcepts) -> FittedConcepts:
    """Return the concepts that some images of each domain give."""
    loaded, random = warm(*request.model), np.random.default_rng(0)
    each_image = math.ceil(_MOST_ROWS / sum(map(len, request.images.values())))
    samples, pooled, features = [], [], []
    for domain, ids in request.images.items():
        for run in _passes(loaded, domain, ids):
            samples.append([_some_positions(x, each_image, random) for x in run.patches])
            pooled += [patches.mean(axis=1) for patches in run.patches[-1:]]
            features.append(run.features[:, 0])
    sites = [_network(loaded).layers[index].site for index in run.sites]
    layers = [np.concatenate(each) for each in zip(*samples, strict=True)]
    has_features_layer = not run.head_reads_last_site
    if has_features_layer:
        sites.append("features")
        layers.append(np.concatenate(features))
    head = _array(loaded.network.head.weight.detach())
    dictionaries = [factorise(each, _EARLIER_CONCEPTS) for each in layers[:-1]]
    dictionaries.append(factorise(layers[-1], HEAD_CONCEPTS, head))

    arrays = {"weight": head @ dictionaries[-1].directions.T}
    for layer, dictionary in enumerate(dictionaries):
        arrays |= {f"{name}.{layer}": array for name, array in dictionary._asdict().items()}
    if has_features_layer and pooled:
        # Such a concept has no position. It is located by the patches that go with it.
        patches = np.concatenate(pooled)
        arrays["usual_patch"] = patches.mean(axis=0)
        arrays["locator"] = (patches - arrays["usual_patch"]).T @ dictionaries[-1].values(
            layers[-1]
        )
    return FittedConcepts(sites, arrays)


def _some_positions(patches: Floats, count: int, random: np.random.Generator) -> Floats:
    chosen = random.random(patches.shape[:2]).argsort(axis=1)[:, :count, None]
    return np.take_along_axis(patches, chosen, axis=1).reshape(-1, patches.shape[2])


def _maps(run: _Layers, fitted: Arrays) -> list[Tensor]:
    """Return each layer's maps [n, m, side, side], whose means are the concepts' values."""
    dictionaries, maps = dictionaries_in(fitted), []
    for dictionary, layer in zip(dictionaries, run.activations(len(dictionaries)), strict=True):
        values = dictionary.values(layer)
        if layer is run.features and "locator" in fitted:
            likeness = ((run.patches[-1] - fitted["usual_patch"]) @ fitted["locator"]).clip(1e-9)
            values = values * likeness / likeness.mean(axis=1, keepdims=True)
        side = math.isqrt(values.shape[1])
        maps.append(torch.from_numpy(values).mT.unflatten(2, (side, side)))
    return maps


def measure_concepts(request: MeasureConcepts) -> Arrays:
    """Return each concept's mean on each image: its `values`, and in each of its `places`."""
    batches = []
    for run in _passes(warm(*request.model), request.domain, request.ids):
        maps = [each.numpy() for each in _maps(run, request.fitted)]
        batches.append(np.hstack([_means_in(each, [Place(0, 0, 1), *PLACES]) for each in maps]))
    means = np.concatenate(batches)
    return {"values": means[:, :, 0], "places": means[:, :, 1:].astype(np.float16)}


def _means_in(maps: Floats, places: Sequence[Place]) -> Floats:
    """Return the means [n, m, places] of maps [n, m, side, side]. A cell counts by its overlap."""
    borders, weights = np.linspace(0, 1, maps.shape[-1] + 1), []
    for top, left, side in places:
        down, across = (np.diff(borders.clip(start, start + side)) / side for start in (top, left))
        weights.append(np.outer(down, across))
    return np.tensordot(maps, np.array(weights, np.float32), axes=([2, 3], [1, 2]))


def _falls(run: _Layers, fitted: Arrays, layer: int, number: int) -> Floats:
    """Return how far each logit [n, c] falls when one concept is removed."""
    dictionaries = dictionaries_in(fitted)
    values = dictionaries[layer].values(run.activations(len(dictionaries))[layer])[:, :, [number]]
    if layer == len(dictionaries) - 1:  # the head is linear
        return values.mean(axis=1) * fitted["weight"][:, number]
    with measuring(run.network):
        features = run.features_without(layer, values * dictionaries[layer].directions[number])
        return _array(run.logits - run.network.head(features))


def knock_out_concept(request: KnockOutConcept) -> Arrays:
    """Return the `falls` [n, c] of the images' logits without the concept."""
    runs = _passes(warm(*request.model), request.domain, request.ids)
    return {"falls": np.concatenate([_falls(x, request.fitted, *request.concept) for x in runs])}


def map_concept(request: MapConcept) -> Arrays:
    """Return where a concept lies. Each map sums to the fall in margin when it is removed."""
    network, (layer, number) = _network(warm(*request.model)), request.concept
    with measuring(network):
        images = as_images(torch.tensor(request.pixels)).to(network.head.weight)
        run = _Layers(network, network.backbone.prefix(images))
    maps = _maps(run, request.fitted)[layer][:, number].numpy()
    effects = _falls(run, request.fitted, layer, number) @ request.margin.astype(np.float32)
    totals = maps.sum(axis=(1, 2))
    maps = maps * (effects / np.where(totals > 0, totals, 1))[:, None, None]
    explained = np.full(len(maps), request.margin.argmax())
    return Attention(maps, _array(run.logits.softmax(1)), explained)._asdict()


def ablate_concepts(request: AblateConcepts) -> Arrays:
    """Return each layer's node effects `nodes.L` [m], and `edges.L` [m, m′] to the next layer.

    They are means over the images of how far the class's logit, or the next layer's concepts, fall
    when one concept is removed.
    """
    loaded, dictionaries = warm(*request.model), dictionaries_in(request.fitted)
    network, count = _network(loaded), sum(map(len, request.images.values()))
    sums: Arrays = {}
    for domain, ids in request.images.items():
        for run in _passes(loaded, domain, ids):
            layers = zip(dictionaries, run.activations(len(dictionaries)), strict=True)
            values = [dictionary.values(layer) for dictionary, layer in layers]
            head = values[-1].mean(axis=1) * request.fitted["weight"][request.cls]
            found = {f"nodes.{len(values) - 1}": head.sum(axis=0)}
            for layer in range(len(values) - 1):
                with measuring(network):
                    logits, following = _without_each(run, dictionaries, values, layer)
                found[f"nodes.{layer}"] = (_array(run.logits) - logits)[:, :, request.cls].sum(1)
                found[f"edges.{layer}"] = (values[layer + 1].mean(axis=1) - following).sum(axis=1)
            sums = {name: sums.get(name, 0) + each for name, each in found.items()}
    return {name: each / count for name, each in sums.items()}


def _without_each(
    run: _Layers, dictionaries: Sequence[Dictionary], values: Sequence[Floats], layer: int
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the logits [m, n, c] and the next layer's values [m, n, m′] without each concept."""
    later_units: dict[int, Tensor] = {}
    logits, following = [], []
    for concept, direction in enumerate(dictionaries[layer].directions):
        removed = values[layer][:, :, concept, None] * direction
        later_units.clear()
        features = run.features_without(layer, removed, later_units.setdefault)
        logits.append(_array(run.network.head(features)))
        is_site = layer + 1 < len(run.sites)
        reached = _patches(later_units[run.sites[layer + 1]]) if is_site else features[:, None]
        following.append(dictionaries[layer + 1].values(_array(reached)).mean(axis=1))
    return np.array(logits), np.array(following)
