"""What a study knows of single units: their effects, edges, paths and names.

How strongly a unit fires on each image, from what the study has stored. No network runs.

For which classes a unit speaks, and against which.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.circuits.graph import strongest_paths
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import class_report, truth
from cas_core.settings.measurements import Setting
from cas_core.settings.names import Units
from cas_core.study.effects import Layer, Unit, mean_effects, parse_unit, unit_id
from cas_core.study.folders import StudyFolder
from cas_core.study.learner import Learner, outline
from cas_core.study.memo import Stamp, cached
from cas_core.study.reader import StudyReader
from cas_core.study.records import Edits

_STATUS_ORDER = ("lost", "flipped", "gained", "shared")


FEATURES = "features"  # stands for the site of what the head reads, where no circuit has it
_MOST_IMAGES = 4096
_ALIKE = 0.8  # a channel's correlation with its feature. A ViT normalises between the two
_AS_FAR, _ENOUGH_FOR_SIGNS = 0.7, 128


_WORTH_NAMING = 0.25  # of the unit's largest effect


class NodeEffects(NamedTuple):
    layers: tuple[Layer, ...]
    effects: list[NDArray[np.float32]]  # one [c, width] a layer; NaN for a class with no images


def node_effects(learner: Learner, domain: str, setting: Setting) -> NodeEffects:
    """Return Δ of every unit of the setting's kind, whatever its K."""
    return _node_effects(learner.effects_file(domain, setting))


def kind_of(*units: str) -> Units:
    """Return the kind that holds these units. Attention heads belong to both, and are the same."""
    return "backbone" if any("/channel/" in unit for unit in units) else "adapter"


@cached()
def _node_effects(file: Stamp) -> NodeEffects:
    table = outline(file)
    seen = table.counts.sum(axis=0)[:, None] > 0
    return NodeEffects(table.layers, [np.where(seen, x, np.nan) for x in mean_effects(table)])


def unit_table(graph: nx.DiGraph, names: Mapping[str, str]) -> pd.DataFrame:
    """The units of a diff: the lost first, and the strongest of their site first among them."""
    columns = ["layer", "status", "first", "second", "effect"]
    table = pd.DataFrame(list(graph.nodes.values()), pd.Index(graph, name="unit"), columns)
    size = table["effect"].abs()
    table = table.assign(
        name=[names.get(unit, "") for unit in graph],
        order=table["status"].map(_STATUS_ORDER.index),
        size=size / size.groupby(table["layer"]).transform("max"),
    )
    table = table.sort_values(["order", "size"], ascending=[True, False], kind="stable")
    table = table.reset_index()[["unit", "name", "status", "first", "second"]]
    return _absent_as_missing(table).assign(**_sides(graph))


def edge_table(graph: nx.DiGraph, unit: str, count: int = 5) -> pd.DataFrame:
    """A unit's strongest edges in, and then out. `unit` is the other end."""
    rows = []
    for direction, ends in (("in", graph.pred), ("out", graph.succ)):
        edges = sorted(ends.get(unit, {}).items(), key=lambda item: -abs(item[1]["weight"]))
        rows += [edge | {"direction": direction, "unit": other} for other, edge in edges[:count]]
    columns = ["direction", "unit", "status", "first", "second"]
    return _absent_as_missing(pd.DataFrame(rows, columns=columns)).assign(**_sides(graph))


@lru_cache(maxsize=2)
def path_table(graph: nx.DiGraph, through: tuple[str, ...] = (), count: int = 5) -> pd.DataFrame:
    """Each circuit's own strongest paths, and whether the other has all their edges, unflipped."""
    rows = []
    for title, side in {graph.graph[side]: side for side in ("first", "second")}.items():
        circuit = nx.DiGraph()
        circuit.add_nodes_from(
            (unit, node | {"effect": node[side]})
            for unit, node in graph.nodes.items()
            if node[side]
        )
        circuit.add_weighted_edges_from(edge for edge in graph.edges(data=side) if edge[2])
        for strength, units in strongest_paths(circuit, count, through):
            shared = all(graph.edges[edge]["status"] == "shared" for edge in pairwise(units))
            rows.append((title, units, strength, shared))
    return pd.DataFrame(rows, columns=["circuit", "units", "strength", "shared"])


def effects_by_class(learner: Learner, unit: str, setting: Setting) -> pd.DataFrame:
    """Δ with a row for each measured domain and a column a class; NaN where it has no images."""
    rows = {}
    for domain in learner.domains:
        with suppress(Undefined):
            layers, effects = node_effects(learner, domain, setting)
            layer, number = parse_unit(layers, unit)
            rows[domain] = effects[layer][:, number]
    return pd.DataFrame.from_dict(rows, "index", columns=learner.classes)


def name_unit(study: StudyFolder, learner_id: str, unit: str, name: str) -> None:
    """Save a unit's name with the study. An empty name removes it."""

    def change(edits: Edits) -> None:
        names = edits.unit_names.setdefault(learner_id, {})
        names[unit] = name.strip()
        if not names[unit]:
            del names[unit]

    study.edit(change)


def _sides(graph: nx.DiGraph) -> dict[str, str]:
    """What the columns `first` and `second` stand for, which a downloaded table must say."""
    names = (f"{end}_{name}" for end in ("first", "second") for name in ("domain", "class"))
    return {name: graph.graph[name] for name in names}


def _absent_as_missing(table: pd.DataFrame) -> pd.DataFrame:
    """A diff holds 0 for what a circuit lacks, which a table would pass off as a measurement."""
    return table.replace({"first": {0: np.nan}, "second": {0: np.nan}})


class _Seen(NamedTuple):
    ids: NDArray[np.int64]
    classes: NDArray[np.int64]
    values: NDArray[np.floating]  # [n, width]


@cached()
def feature_layers(learner: Learner) -> tuple[Layer, ...]:
    """The names of what the head reads: the last site's channels if it is those, and `features`."""
    source = learner.fold.sources[0]
    own = Layer(FEATURES, "channel", learner.features(source).weight.shape[1])
    with suppress(Undefined):
        last = node_effects(learner, source, Setting(units="backbone")).layers[-1]
        found = learner.sample(source, "backbone").activations
        if last.width == own.width and len(found.features) > 2:
            units, features = (
                pd.DataFrame(x, dtype=float) for x in (found.units[-1], found.features)
            )
            varied = (units.std() > 0) & (features.std() > 0)
            if units.loc[:, varied].corrwith(features.loc[:, varied]).median() > _ALIKE:
                return last, own
    return (own,)


@cached()
def feature_ids(learner: Learner) -> list[str]:
    """Return the ids of the channels that the head reads."""
    layers = feature_layers(learner)
    return [unit_id(layers, Unit(0, number)) for number in range(layers[0].width)]


def feature_number(learner: Learner, unit: str) -> int | None:
    """Which of the head's inputs the unit is, if it is one and the study holds those."""
    try:
        return parse_unit(feature_layers(learner), unit).number
    except CasError:
        return None


@cached()
def firing(study: StudyReader, learner: Learner, unit: str) -> pd.DataFrame:
    """A row an image, with its `domain`, `id`, class `y` and the unit's mean `activation`.

    Without a label, `y` is the likeliest class. An input of the head is known on every image that
    the model did not train on, and another unit on those that its circuits were measured on.
    """
    parts = []
    for domain in learner.sources_first:
        with suppress(Undefined):
            (ids, classes, values), number = _layer(study, learner, domain, unit)
            columns = {"domain": domain, "id": ids, "y": classes}
            parts.append(pd.DataFrame(columns | {"activation": values[:, number].astype(float)}))
    if not parts:
        raise Undefined(f"The study holds no activations of {unit}.")
    return pd.concat(parts, ignore_index=True).drop_duplicates(["domain", "id"])


def is_signed(layer: NDArray[np.floating]) -> bool:
    """Whether its units [n, width] typically fire below zero as they do above, as a ViT's do."""
    low, middle, high = np.quantile(layer, [0.02, 0.5, 0.98], axis=0)
    return bool(np.mean((low < 0) & (middle - low > _AS_FAR * (high - middle))) > 0.5)


@cached()
def pole(study: StudyReader, learner: Learner, unit: str, cls: int | None) -> int:
    """1, or -1 for a signed unit that marks this class in the sources by being low."""
    with suppress(Undefined):
        (*_, layer), _ = _layer(study, learner, learner.fold.sources[0], unit)
        if is_signed(layer[:_ENOUGH_FOR_SIGNS]):
            images = firing(study, learner, unit)
            sources = images[images["domain"].isin(learner.fold.sources)]
            values = sources["activation"]
            return -1 if values[sources["y"] == cls].mean() < values.mean() else 1
    return 1


def features_of(study: StudyReader, learner: Learner, images: pd.DataFrame) -> NDArray[np.float32]:
    """What the head reads of some rows of a feature's `firing`, in any order."""
    parts = []
    for domain, rows in images.groupby("domain"):
        ids, _, features = _features(study, learner, str(domain))
        parts.append(features[np.searchsorted(ids, rows["id"].to_numpy())])
    return np.concatenate(parts)


def strongest(images: pd.DataFrame, sign: int, count: int) -> pd.DataFrame:
    """Those on which it fires most. An image that leaves it silent is left out."""
    values = images["activation"].to_numpy()
    order = np.argsort(-sign * values, kind="stable")
    return images.iloc[order[values[order] != 0][:count]]


def typical(images: pd.DataFrame) -> pd.DataFrame:
    """The one with the median activation, if there is any."""
    return images.sort_values("activation", kind="stable")[len(images) // 2 :][:1]


def _layer(study: StudyReader, learner: Learner, domain: str, unit: str) -> tuple[_Seen, int]:
    """The unit's layer, and its number there."""
    if (number := feature_number(learner, unit)) is not None:
        return _features(study, learner, domain), number
    layers = node_effects(learner, domain, Setting(units=kind_of(unit))).layers
    layer, number = parse_unit(layers, unit)
    sample = learner.sample(domain, kind_of(unit))
    return _Seen(sample.ids, sample.classes, sample.activations.units[layer]), number


@cached()
def _features(study: StudyReader, learner: Learner, domain: str) -> _Seen:
    stored, found = learner.features(domain), learner.predictions(domain)
    classes = truth(study, learner, domain).labels
    if (classes < 0).any():
        with suppress(Undefined):
            classes = class_report(study, learner, domain).likely
        classes = np.where(classes < 0, found.logits.argmax(axis=1), classes)
    ids, rows = (each[:_MOST_IMAGES] for each in np.unique(found.ids, return_index=True))
    return _Seen(ids, classes[rows], stored.of(ids))


class Leanings(NamedTuple):
    """Classes, the most affected first."""

    raises: list[str]
    lowers: list[str]


def feature_effects(study: StudyReader, learner: Learner, unit: str) -> pd.DataFrame:
    """As `effects_by_class`, for an input of the head: its mean times its weight."""
    means = firing(study, learner, unit).pivot_table("activation", "domain", "y", sort=False)
    weights = learner.features(learner.fold.sources[0]).weight[:, feature_number(learner, unit)]
    effects = means.reindex(columns=range(len(weights))) * weights
    return effects.set_axis(learner.classes, axis="columns")


def leanings(learner: Learner, effects: pd.DataFrame) -> Leanings:
    """By its mean effect over the sources. `effects` has a row a domain and a column a class."""
    mean = effects[effects.index.isin(learner.fold.sources)].mean().dropna()
    named = mean[mean.abs() > _WORTH_NAMING * mean.abs().max()].sort_values(key=lambda x: -x.abs())
    return Leanings(list(named.index[named > 0]), list(named.index[named < 0]))
