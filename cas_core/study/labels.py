"""Labels that users gave to some of a domain's images. They follow an image by its id."""

from collections.abc import Mapping
from pathlib import Path
from threading import Lock

from pydantic import BaseModel

from cas_core.settings.base import key_of
from cas_core.study.files import read_record, write_record
from cas_core.study.folders import StudyFolder

_changing = Lock()


class GivenLabel(BaseModel):
    name: str
    random: bool = False  # the image was drawn at random, so its label may count in a measurement


class GivenLabels(BaseModel):
    domain: str
    images: dict[int, GivenLabel] = {}


def labels_path(study: StudyFolder, domain: str) -> Path:
    return study.path / "labels" / f"{key_of(domain)}.json"


def read_labels(study: StudyFolder, domain: str) -> dict[int, GivenLabel]:
    path = labels_path(study, domain)
    return read_record(path, GivenLabels, "Mend it, or delete it.").images if path.exists() else {}


def change_labels(
    study: StudyFolder, domain: str, changes: Mapping[int, GivenLabel | None]
) -> None:
    """None takes a label back."""
    path = labels_path(study, domain)
    with _changing:
        merged = {**read_labels(study, domain), **changes}
        kept = {image: label for image, label in merged.items() if label}
        write_record(path, GivenLabels(domain=domain, images=kept))
