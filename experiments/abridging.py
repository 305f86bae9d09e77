"""Abridges a study to the PACS example that is shipped: numbers only, and small.

A model keeps its predictions and one float16 group of effects at `k_max` 32. What needs more is
stored at the default setting. Two featured models keep every group and unit.
"""

import shutil
from collections.abc import Collection
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from cas_core.circuits.noise import REPLICATES, floor_name, pair_floor
from cas_core.ranking.baselines import LIKENESS, feature_likeness
from cas_core.ranking.certainty import learner_replicates
from cas_core.ranking.choice import choose_model, model_to_take
from cas_core.ranking.robustness import recommended
from cas_core.runs.examples import CREDIT, PER_CLASS
from cas_core.settings.measurements import Extraction, Setting
from cas_core.study.effects import EffectTable, group_shares, links, mean_effects
from cas_core.study.files import Arrays, write_record
from cas_core.study.folders import LearnerFolder, StudyFolder
from cas_core.study.learner import Learner
from cas_core.study.measurements import write_predictions, write_table
from cas_core.study.reader import StudyReader
from cas_core.study.records import TrainingRecord

K_MAX = 32
PACS_DESCRIPTION = (
    f"{CREDIT} This study takes up to {PER_CLASS} of its images a class and "
    "domain. Each model is a frozen ResNet-18, ResNet-50 or DINOv2-S with adapters, trained by "
    "the quick preset (128 px, 80 steps, no augmentation) in bfloat16, with one seed. Its circuits "
    "are first-order effects on 16 images a class."
)
_BFLOAT16_BITS = 7  # all that was measured


def summary_of(learner: Learner, setting: Setting, keeps_groups: bool) -> Arrays:
    """What an abridged copy of the model has to store."""
    values: dict[str, Any] = {name: feature_likeness(learner, name) for name in LIKENESS}
    values["recommended.score"] = recommended(learner)
    if not keeps_groups:
        values[REPLICATES] = learner_replicates(learner, setting)
        for pair in combinations_with_replacement(learner.domains, 2):
            values[floor_name(learner, pair)] = pair_floor(learner, pair, setting)
    return {name: np.array(value) for name, value in values.items()}


def abridge(study: StudyReader, copy: StudyFolder, featured: Collection[str]) -> None:
    copy.create(PACS_DESCRIPTION)
    shutil.copytree(study.folder.path / "catalogs", copy.path / "catalogs")
    for learner in study.learners:
        _abridge_learner(study, learner, copy.learner(learner.id), learner.id in featured)


def featured_in(study: StudyReader) -> list[str]:
    """Return the model that the pages open on, and the best other one on the sources."""
    by_sources = choose_model(study, None).accuracies.index
    return list(dict.fromkeys([model_to_take(study).id, *by_sources]))[:2]


def merged(table: EffectTable, k_max: int) -> EffectTable:
    """All groups as one, with the `k_max` strongest units of each layer."""
    shares = group_shares(table)
    classes = np.arange(shares.shape[1])[:, None]
    nodes = mean_effects(table)
    slots = [
        np.sort(np.argsort(-np.abs(effects[classes, kept]), axis=1, kind="stable")[:, :k_max])
        for effects, kept in zip(nodes, table.kept, strict=True)
    ]
    edges = [
        np.einsum("gc,gcuv->cuv", shares, each)[
            classes[..., None], slots[source][..., None], slots[target][:, None]
        ]
        for (source, target), each in zip(links(table.layers), table.edges, strict=True)
    ]
    return replace(
        table,
        counts=table.counts.sum(axis=0, keepdims=True),
        nodes=tuple(each[None].astype(np.float16) for each in nodes),
        kept=tuple(kept[classes, slot] for kept, slot in zip(table.kept, slots, strict=True)),
        edges=tuple(each[None] for each in edges),
    )


def halved(table: EffectTable) -> EffectTable:
    """With float16 edges, each class's scaled to the top of that range."""
    scales = [np.abs(each).max(axis=(0, 2, 3)) / np.float32(2**15) for each in table.edges]
    scales = [np.where(each > 0, each, np.float32(1)) for each in scales]
    edges = (each / scale[:, None, None] for each, scale in zip(table.edges, scales, strict=True))
    return replace(
        table,
        edges=tuple(rounded(each.astype(np.float16), _BFLOAT16_BITS) for each in edges),
        edge_scales=tuple(map(np.multiply, table.edge_scales, scales)),
    )


def rounded(values: np.ndarray, bits: int) -> np.ndarray:
    """To so many bits of mantissa, so that they compress."""
    dropped = np.finfo(values.dtype).nmant - bits
    raw = values.view(f"u{values.itemsize}")
    return ((raw + 2 ** (dropped - 1)) >> dropped << dropped).view(values.dtype)


def _abridge_learner(
    study: StudyReader, learner: Learner, folder: LearnerFolder, featured: bool
) -> None:
    extraction = (learner.method or Extraction()).replace(edge_dtype="float16")
    extraction = extraction if featured else extraction.replace(k_max=K_MAX)
    record = learner.record.model_copy(update={"extractions": (extraction,)})
    write_record(folder.record_path, record)
    # Without the weights' checksum, training it again replaces all that is written here.
    training = learner.folder.training() or TrainingRecord()
    write_record(folder.training_path, training.model_copy(update={"checksum": 0}))

    predicted = [m for m in learner.files if m.kind == "predictions" and not m.images.shift]
    for what in predicted:
        found, table = learner.predictions(what.images), learner.table(what.images)
        write_predictions(folder, what, replace(found, logits=_halved_logits(found.logits)))
        table = halved(table if featured else merged(table, K_MAX))
        write_table(folder, what.replace(kind="effects", extraction=extraction), table)
    for what in (m for m in learner.files if m.kind in ("sufficiency", "screen")):
        shutil.copy(learner.files[what].path, folder.measurement_path(what))
    summary = predicted[0].replace(kind="summary", setting=study.default_setting)
    folder.write_measurement(summary, summary_of(learner, study.default_setting, featured))


def _halved_logits(logits: np.ndarray) -> np.ndarray:
    """In float16. The largest becomes 0, where rounding cannot bring another level with it."""
    return (logits - logits.max(axis=1, keepdims=True)).astype(np.float16)
