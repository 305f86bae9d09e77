"""The flags of every command that reads a data set."""

from pydantic import PositiveInt

from cas_core.spec.dataset import Columns, DataOptions, Window
from cas_core.spec.names import Preset
from cas_core.spec.requests.base import MeasuringRequest, Request, option

READING_FLAGS = ("images", "column", "class_map", "window")
DATA_FLAGS = ("domain", "class_", "max_per_class", "layout", *READING_FLAGS)


class ReadingRequest(Request):
    """A request that reads images, and perhaps a table of them."""

    images: str | None = option(None, "The folder that a list's or manifest's paths start from.")
    column: Columns = option(
        {}, "A table's column for path, class, domain or split, as in domain=hospital."
    )
    class_map: str | None = option(None, "A file of names and their classes, as in auto,car.")
    window: Window | None = option(
        None, "Black and white in deep images, as in 0,4095. Default: the study's, or auto."
    )

    def data_options(self) -> DataOptions:
        return DataOptions(
            images=self.images, columns=self.column, class_map=self.class_map, window=self.window
        )


class DataRequest(ReadingRequest, MeasuringRequest):
    """A request that reads a data set."""

    preset: Preset = option("quick", "Sized for a laptop (the default), or the paper's recipe.")
    domain: tuple[str, ...] = option((), "Use only this domain.")
    class_: tuple[str, ...] = option((), "Use only this class.")
    max_per_class: PositiveInt | None = option(None, "The most images of a class in a domain.")
    layout: str | None = option(None, "Settles an ambiguous layout, as in class/domain.")
    image_size: PositiveInt | None = option(None, "In pixels. Default: the preset's.")
    crop: bool = option(False, "Cut out the central square, rather than resize the whole image.")

    def data_options(self) -> DataOptions:
        reading = super().data_options()
        return reading.replace(
            domains=self.domain,
            classes=self.class_,
            max_per_class=self.max_per_class,
            layout=self.layout,
        )
