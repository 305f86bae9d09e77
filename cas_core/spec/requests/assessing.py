"""The requests about a domain that arrives after training."""

from pathlib import Path

from cas_core.spec.requests.base import PROJNORM, Request, option


class AssessRequest(Request):
    """Hold a study's learners against a new folder of images, with or without labels."""

    verb = "assess"
    arguments = ("study", "folder")

    folder: str
    name: str | None = option(None, "The new domain's name. Default: the folder's.")
    projnorm: bool = option(False, PROJNORM)

    @property
    def domain(self) -> str:
        return self.name or Path(self.folder).expanduser().resolve().name
