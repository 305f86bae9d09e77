"""The small copies of its images that a study may carry, to stand in for the data set on pages.

Each is a JPEG, kept under its image's id in one of a few safetensors files. Nothing is measured on
them.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cas_core.data.images import ImageReader
from cas_core.errors import CasError
from cas_core.settings.models import Preprocessing

# Few enough files to list at every rerun, and each small enough to build in memory.
_FILES = 64


class Thumbnails(ImageReader):
    """Reads the paths in a catalog's rows from a study's thumbnails."""

    def __init__(self, folder: Path, images: pd.DataFrame) -> None:
        super().__init__(folder)
        self._images = images

    def read(self, path: str) -> bytes:
        """Return the JPEG that stands for an image."""
        image = self._ids[path]
        try:
            with safe_open(self.root / _file_of(image), "numpy") as file:
                return file.get_tensor(str(image)).tobytes()
        except (FileNotFoundError, SafetensorError) as error:
            raise CasError("The study holds no thumbnail of it.") from error

    @cached_property
    def _ids(self) -> pd.Series:
        return self._images.drop_duplicates("path").set_index("path")["id"]


def thumbnail_files(
    catalogs: Iterable[tuple[ImageReader, pd.DataFrame]], seen: Preprocessing
) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file of thumbnails, for these catalogs' rows."""
    files: dict[str, dict[int, tuple[ImageReader, str]]] = {}
    for reader, images in catalogs:
        for image, path in zip(images["id"], images["path"], strict=True):
            files.setdefault(_file_of(image), {})[image] = reader, path
    for name, members in sorted(files.items()):
        pictures = {
            str(image): np.frombuffer(reader.thumbnail(path, seen), np.uint8)
            for image, (reader, path) in members.items()
        }
        yield name, save(pictures)


def _file_of(image: int) -> str:
    return f"{image % _FILES:02}.safetensors"
