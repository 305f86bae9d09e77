"""Matches the models that a run wants with those that its study has.

A model is the same if its settings, fold and held-out domain are, whatever id the version that
made it gave it. So repeating a command trains nothing. Where the images or a preset have changed,
the run wants new models that are named like the old, and its user is told what differs.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from cas_core.display.text import counted
from cas_core.settings.models import LearnerSpec
from cas_core.settings.objectives import own_settings
from cas_core.settings.pools import learner_id, pretraining_id
from cas_core.study.files import DamagedFile
from cas_core.study.folders import StudyFolder
from cas_core.study.records import LearnerRecord

_MOST_SETTINGS_NAMED = 3


class NewModels(NamedTuple):
    """The models that a run would add although its study has their namesakes."""

    models: int
    changes: str  # why they are not the same, in sentences

    @property
    def notice(self) -> str:
        """What to say before they are made."""
        return (
            f"This run adds {counted(self.models, 'new model')} beside the study's earlier ones, "
            f"and removes nothing. {self.changes}"
        )


class StoredModels:
    """The models of one study, trained or not, except the repaired ones."""

    def __init__(self, study: StudyFolder) -> None:
        self._study = study
        self._stored = study.learner_records()
        self._records = {
            name: record for name, record in self._stored.items() if record and not record.repaired
        }
        self._ids = {
            (record.spec, record.fold, record.target): name
            for name, record in self._records.items()
            if not record.added
        }
        self._backbones = {
            pretraining_id(record.spec, record.fold): record.pretrained
            for record in self._records.values()
        }

    def match(self, record: LearnerRecord) -> tuple[str, LearnerRecord]:
        """Return the id of a model to train, and its record as it fits into the study."""
        identity = record.spec, record.fold, record.target
        name = self._ids.get(identity) or learner_id(*identity)
        stored = self._records.get(name)
        if stored:
            # Only a sweep moves a model to another pool.
            pretrained, pool = stored.pretrained, record.pooled_as or stored.pooled_as
        else:
            backbone = pretraining_id(record.spec, record.fold)
            pretrained, pool = self._backbones.get(backbone, backbone), record.pooled_as
        if pool == record.spec.recipe:
            pool = None
        return name, record.model_copy(update={"pretrained": pretrained, "pooled_as": pool})

    def new_beside_old(self, wanted: Mapping[str, LearnerRecord]) -> NewModels | None:
        """Count the wanted models that are new, and named like others that are not wanted."""
        others = {
            (_stem(name), record.target): record
            for name, record in self._records.items()
            if name not in wanted
        }
        pairs = [
            (others[_stem(name), record.target], record)
            for name, record in wanted.items()
            if name not in self._stored and (_stem(name), record.target) in others
        ]
        if not pairs:
            return None
        old, new = pairs[0]
        changes = [self._change_of_images(old, new), _change_of_settings(old.spec, new.spec)]
        sentences = " ".join(filter(None, changes)) or "The checkpoint is read in another way."
        return NewModels(len(pairs), sentences)

    def _change_of_images(self, old: LearnerRecord, new: LearnerRecord) -> str:
        if old.fold == new.fold:
            return ""
        changes = []
        with suppress(KeyError, DamagedFile):  # without a catalog, no image can be named
            catalogs = {record.key: record for record in self._study.catalog_records()}
            before, after = (self._study.catalog(catalogs[x.catalog]).images for x in (old, new))
            changes = _changed_images(before, after)
        if not changes:
            return "The images, or their split, have changed."
        return f"The images have changed: {', '.join(changes)}."


def _stem(name: str) -> str:
    return name.rpartition("-")[0]


def _changed_images(before: pd.DataFrame, after: pd.DataFrame) -> list[str]:
    """Return how many of a catalog's images are relabelled, new and gone, with one of each."""
    is_known = after["id"].isin(before["id"])
    labels = set(zip(before["id"], before["label"], strict=True))
    keeps_label = pd.MultiIndex.from_frame(after[["id", "label"]]).isin(labels)
    kinds = {
        "relabelled": after[is_known & ~keeps_label],
        "new": after[~is_known],
        "gone": before[~before["id"].isin(after["id"])],
    }
    return [
        f"{len(rows):,} {kind} (such as {rows['path'].iloc[0]!r})"
        for kind, rows in kinds.items()
        if len(rows)
    ]


def _change_of_settings(old: LearnerSpec, new: LearnerSpec) -> str:
    if old == new:
        return ""
    before, after = _settings(old), _settings(new)
    changes = [
        f"{key} was {before.get(key)} and is now {value}"
        for key, value in after.items()
        if before.get(key) != value
    ]
    if old.plugin != new.plugin:
        changes.insert(0, "the plug-in's file has another hash")
    if not changes:
        return "The weights or the architecture have changed."
    return f"The settings have changed: {', '.join(changes[:_MOST_SETTINGS_NAMED])}."


def _settings(spec: LearnerSpec) -> dict[str, Any]:
    settings = dict(spec.recipe) | dict(spec.recipe.preprocessing) | own_settings(spec)
    del settings["preprocessing"]
    return settings
