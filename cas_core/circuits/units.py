"""What a study knows of single units: their effects, edges, paths, firing and names.

No network runs here. A unit's id is `site/kind/number`, such as `layer4.0/neuron/17`.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.display.text import Markup, listed, markup
from cas_core.errors import Undefined
from cas_core.settings.measurements import Setting
from cas_core.settings.names import Units
from cas_core.study.effects import Layer, Unit, mean_effects, parse_unit, unit_id
from cas_core.study.learner import Learner, outline
from cas_core.study.memo import Stamp, cached
from cas_core.study.reader import StudyReader
from cas_core.study.records import Edits

if TYPE_CHECKING:  # every command imports this module, and few need networkx
    import networkx as nx

_STATUS_ORDER = ("lost", "flipped", "gained", "shared")


_FEATURES = "features"  # stands for the site of what the head reads, where no circuit has it
_ALIKE = 0.8  # a channel's correlation with its feature. A ViT normalises between the two
_AS_FAR = 0.7  # a signed unit reaches at least this far below its median, for each step above it
_WORTH_NAMING = 0.25  # of a unit's largest effect on any class


class NodeEffects(NamedTuple):
    """Δ of every unit for each class in one domain."""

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


def unit_table(graph: "nx.DiGraph", names: Mapping[str, str]) -> pd.DataFrame:
    """Return a diff's units: the lost first, and among them the strongest of their site."""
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


def edge_table(graph: "nx.DiGraph", unit: str, count: int = 5) -> pd.DataFrame:
    """Return a unit's strongest edges in, and then out. The column `unit` is the other end."""
    rows = []
    for direction, ends in (("in", graph.pred), ("out", graph.succ)):
        edges = sorted(ends.get(unit, {}).items(), key=lambda item: -abs(item[1]["weight"]))
        rows += [edge | {"direction": direction, "unit": other} for other, edge in edges[:count]]
    columns = ["direction", "unit", "status", "first", "second"]
    return _absent_as_missing(pd.DataFrame(rows, columns=columns)).assign(**_sides(graph))


@lru_cache(maxsize=2)
def path_table(graph: "nx.DiGraph", through: tuple[str, ...] = (), count: int = 5) -> pd.DataFrame:
    """Return each circuit's strongest paths, and whether the other has all their edges too."""
    from networkx import DiGraph

    from cas_core.circuits.graph import strongest_paths

    rows = []
    for title, side in {graph.graph[side]: side for side in ("first", "second")}.items():
        circuit = DiGraph()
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
    """Return a unit's Δ, with a row for each measured domain and a column for each class."""
    rows = {}
    for domain in learner.domains:
        with suppress(Undefined):
            layers, effects = node_effects(learner, domain, setting)
            layer, number = parse_unit(layers, unit)
            rows[domain] = effects[layer][:, number]
    return pd.DataFrame.from_dict(rows, "index", columns=learner.classes)


def _sides(graph: "nx.DiGraph") -> dict[str, str]:
    """Return what the columns `first` and `second` stand for, which a download must say."""
    names = (f"{end}_{name}" for end in ("first", "second") for name in ("domain", "class"))
    return {name: graph.graph[name] for name in names}


def _absent_as_missing(table: pd.DataFrame) -> pd.DataFrame:
    """A diff holds 0 for what a circuit lacks, which a table would pass off as a measurement."""
    return table.replace({"first": {0: np.nan}, "second": {0: np.nan}})


def effect_sentence(learner: Learner, effects: pd.DataFrame) -> Markup:
    """Return which classes a unit supports and opposes in the sources, from `effects_by_class`."""
    mean = effects[effects.index.isin(learner.fold.sources)].mean().dropna()
    named = mean[mean.abs() > _WORTH_NAMING * mean.abs().max()]
    named = named.sort_values(key=np.abs, ascending=False)
    verbs = {"supports": named.index[named > 0], "works against": named.index[named < 0]}
    clauses = [markup("{} {}", verb, listed(x, 3)) for verb, x in verbs.items() if len(x)]
    if not clauses:
        return markup("In the sources it has no [[effect]] on any class.")
    return markup("In the sources it {}.", Markup(", and ").join(clauses))


def firing(learner: Learner, unit: str, cls: int) -> tuple[pd.DataFrame, int]:
    """Return a unit's activation on the images behind the circuits, and the sign that it fires at.

    The table has the columns `domain`, `id`, class `y` and `activation`. The sign is −1 for a
    signed unit that marks the class in the sources by being low, and else 1.
    """
    setting, parts, signed = Setting(units=kind_of(unit)), [], False
    for domain in learner.sources_first:
        with suppress(Undefined):
            layer, number = parse_unit(node_effects(learner, domain, setting).layers, unit)
            sample = learner.sample(domain, setting.units)
            values = sample.activations.units[layer].astype(float)
            columns = {"domain": domain, "id": sample.ids, "y": sample.classes}
            parts.append(pd.DataFrame(columns | {"activation": values[:, number]}))
            signed = signed or is_signed(values)
    if not parts:
        raise Undefined(f"The study holds no activations of {unit}.")
    table = pd.concat(parts, ignore_index=True).drop_duplicates(["domain", "id"])
    sources = table[table["domain"].isin(learner.fold.sources)]
    is_low = sources["activation"][sources["y"] == cls].mean() < sources["activation"].mean()
    return table, -1 if signed and is_low else 1


def is_signed(layer: NDArray[np.floating]) -> bool:
    """Return whether most units [n, width] fire below zero as they do above, as a ViT's do."""
    low, middle, high = np.quantile(layer, [0.02, 0.5, 0.98], axis=0)
    return bool(np.mean((low < 0) & (middle - low > _AS_FAR * (high - middle))) > 0.5)


@cached()
def feature_ids(learner: Learner) -> list[str]:
    """Return the ids of the channels that the head reads.

    They are the last site's if the backbone's circuits show them to be those, and else `features`.
    """
    source = learner.fold.sources[0]
    layer = Layer(_FEATURES, "channel", learner.features(source).weight.shape[1])
    with suppress(Undefined):
        last = node_effects(learner, source, Setting(units="backbone")).layers[-1]
        sample = learner.sample(source, "backbone").activations
        if last.width == layer.width and len(sample.features) > 2:
            units = pd.DataFrame(sample.units[-1], dtype=float)
            features = pd.DataFrame(sample.features, dtype=float)
            varied = (units.std() > 0) & (features.std() > 0)
            if units.loc[:, varied].corrwith(features.loc[:, varied]).median() > _ALIKE:
                layer = last
    return [unit_id([layer], Unit(0, number)) for number in range(layer.width)]


def own_names(study: StudyReader, learner: Learner, domain: str | None = None) -> dict[str, str]:
    """Return the user's names of a model's units, with those of its concepts for a domain."""
    stored = study.unit_names.get(learner.id, {})
    names = {unit.removesuffix(f" in {domain}"): name for unit, name in stored.items()}
    # A channel keeps the name that it was given before its site was known.
    with suppress(Undefined):
        for number, unit in enumerate(feature_ids(learner)):
            if f"{_FEATURES}/channel/{number}" in stored:
                names.setdefault(unit, stored[f"{_FEATURES}/channel/{number}"])
    return names


def name_unit(
    study: StudyReader, learner: Learner, unit: str, name: str, domain: str | None = None
) -> None:
    """Save a unit's name with the study, or remove it if empty. A concept is of one `domain`."""
    key = f"{unit} in {domain}" if "/concept/" in unit else unit
    keys = [key]
    with suppress(Undefined, ValueError):
        keys.append(f"{_FEATURES}/channel/{feature_ids(learner).index(unit)}")

    def change(edits: Edits) -> None:
        names = edits.unit_names.setdefault(learner.id, {})
        for each in keys:
            names.pop(each, None)
        if name.strip():
            names[key] = name.strip()

    study.folder.edit(change)
