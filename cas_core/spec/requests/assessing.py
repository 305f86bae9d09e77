"""The requests about a domain that arrives after training."""

import os
from pathlib import Path

from cas_core.spec.requests.base import PROJNORM, option
from cas_core.spec.requests.data import ReadingRequest


class AssessRequest(ReadingRequest):
    """Say which model to take for a new folder of images, and what fails there. Needs no labels."""

    verb = "assess"
    arguments = ("study", "folder")

    folder: str
    name: str | None = option(None, "The new domain's name. Default: the folder's.")
    learner: str | None = option(None, "The model to report on. Default: the one to take there.")
    projnorm: bool = option(False, PROJNORM)

    @property
    def domain(self) -> str:
        place = Path(self.folder).expanduser()
        return self.name or (place.stem if os.path.isfile(place) else place.resolve().name)  # noqa: PTH113
