"""The references that judge a study's models, and their features of its images.

A reference is a fixed, strong network that the user did not train. `references/chosen.json` names
a study's two. Beside it lies a file for each reference and domain, with a row of features for each
image id. They belong to no model, so all models and folds share them, and an archive carries them.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from cas_core.metrics import Floats, Integers
from cas_core.settings.base import key_of
from cas_core.study.files import DamagedFile, read_arrays, read_record, write_arrays, write_record
from cas_core.study.folders import StudyFolder
from cas_core.study.records import Key


class ReferenceRecord(BaseModel, frozen=True):
    """One reference: its name on the hub or its folder, and a key of its weights."""

    source: str
    key: Key
    reads_text: bool = False

    @property
    def name(self) -> str:
        """What pages call it."""
        return Path(self.source).name


class _Chosen(BaseModel):
    references: tuple[ReferenceRecord, ...]


class ImageFeatures(NamedTuple):
    """One reference's features of some images."""

    ids: Integers  # distinct and rising
    features: NDArray[np.float16]  # [n, d]

    def of(self, ids: Integers) -> Floats:
        """Return the rows of these images, all of which it must hold, in the order given."""
        return self.features[self.ids.searchsorted(ids)].astype(np.float32)


def chosen_references(study: StudyFolder) -> tuple[ReferenceRecord, ...]:
    """Return a study's references. It has none until some have been measured."""
    try:
        return read_record(_chosen_path(study), _Chosen).references
    except (FileNotFoundError, DamagedFile):  # the next assessment writes it again
        return ()


def choose_references(study: StudyFolder, references: tuple[ReferenceRecord, ...]) -> None:
    """Record which references judge the study from now on."""
    write_record(_chosen_path(study), _Chosen(references=references))


def features_path(study: StudyFolder, reference: ReferenceRecord, domain: str) -> Path:
    """Return the file of one reference's features of a domain."""
    return study.path / "references" / f"{key_of(domain)}-{reference.key}.safetensors"


def reference_paths(study: StudyFolder, domain: str | None = None) -> list[Path]:
    """Return the files of every reference's features of a domain, or all of the study's."""
    pattern = "[!.]*" if domain is None else f"{key_of(domain)}-*.safetensors"
    return sorted(study.path.glob(f"references/{pattern}"))


def read_image_features(path: Path) -> ImageFeatures:
    """Return the features in a file, or raise `DamagedFile`."""
    arrays = read_arrays(path)
    return ImageFeatures(arrays["ids"], arrays["features"])


def write_image_features(path: Path, rows: dict[int, NDArray[np.float16]]) -> None:
    """Store features that are given by image id."""
    ids = sorted(rows)
    features = np.stack([rows[image] for image in ids])
    write_arrays(path, {"ids": np.array(ids, np.int64), "features": features})


def _chosen_path(study: StudyFolder) -> Path:
    return study.path / "references" / "chosen.json"
