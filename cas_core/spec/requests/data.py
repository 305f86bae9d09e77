"""The flags of every command that reads a data set."""

from pydantic import (
    PositiveInt,
)

from cas_core.spec.names import Preset
from cas_core.spec.requests.base import MeasuringRequest, option


class DataRequest(MeasuringRequest):
    """A request that reads a data set."""

    preset: Preset = option("quick", "Sized for a laptop (the default), or the paper's recipe.")
    domain: tuple[str, ...] = option((), "Use only this domain.")
    class_: tuple[str, ...] = option((), "Use only this class.")
    max_per_class: PositiveInt | None = option(None, "The most images of a class in a domain.")
    layout: str | None = option(None, "Settles an ambiguous layout, as in class/domain.")
    images: str | None = option(None, "The folder that a list's or manifest's paths start from.")
    image_size: PositiveInt | None = option(None, "In pixels. Default: the preset's.")
    crop: bool = option(False, "Cut out the central square, rather than resize the whole image.")
