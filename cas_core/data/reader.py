"""From a catalog's paths, or uploaded bytes, to the pixels that a model sees."""

import io
import os
import stat
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from cas_core.data.depth import Deep, deep_colour, deep_grey, has_deep_colour
from cas_core.data.dicom import is_dicom, read_dicom
from cas_core.data.limits import MAX_IMAGE_BYTES, MAX_PIXELS
from cas_core.data.rows import RowReader, file_and_row
from cas_core.errors import CasError
from cas_core.spec.dataset import AUTO
from cas_core.spec.learner import Preprocessing

# Pillow knows more, but hands some of those to other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
THREADS = min(8, os.cpu_count() or 1)
_TOO_LARGE = f"The image is too large: the limit is {MAX_PIXELS // 10**6} million pixels."


class ImageReader:
    """Reads the images under one root: files, and rows of parquet files."""

    def __init__(self, root: Path, window: str = AUTO) -> None:
        self.root, self.window = Path(root), window
        self._rows = RowReader()

    def read(self, path: str) -> bytes:
        """An image's bytes. Links are followed, but no path may itself lead out of the root."""
        name, row = file_and_row(path)
        relative = PurePath(name)
        if relative.anchor or ".." in relative.parts or "\0" in name:
            raise CasError("The path leads out of the data's folder.")
        file = self.root / relative
        try:
            status = file.stat()
            if not stat.S_ISREG(status.st_mode):
                raise CasError("This is not a file.")
            if row is not None:
                return self._rows.read(file, row)
            if status.st_size > MAX_IMAGE_BYTES:
                raise CasError(f"The file is too large: the limit is {MAX_IMAGE_BYTES >> 20} MB.")
            return file.read_bytes()
        except FileNotFoundError as error:
            raise CasError("The file is missing.") from error
        except OSError as error:
            raise CasError(f"The file cannot be read: {error.strerror}.") from error

    def open(self, path: str) -> Image.Image:
        try:
            return decode(self.read(path), self.window)
        except CasError as error:
            raise CasError(f"Cannot open {path!r} in {self.root}. {error}") from error

    def pixels(self, paths: Iterable[str], preprocessing: Preprocessing) -> NDArray[np.uint8]:
        """What the model sees, as [image, size, size, 3]."""
        names = list(paths)
        batch = np.empty((len(names), preprocessing.size, preprocessing.size, 3), np.uint8)

        def fill(index: int) -> None:
            batch[index] = preprocess(self.open(names[index]), preprocessing)

        # In the order of storage, so that each group of parquet rows is read once.
        order = sorted(range(len(names)), key=lambda index: (len(names[index]), names[index]))
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(fill, order))
        return batch

    def thumbnail(self, path: str, preprocessing: Preprocessing) -> bytes:
        """What the model sees, as a JPEG."""
        content = io.BytesIO()
        seen = Image.fromarray(preprocess(self.open(path), preprocessing))
        seen.save(content, "JPEG", quality=90, subsampling=0)
        return content.getvalue()


def decode(content: bytes, window: str = AUTO) -> Image.Image:
    """The picture in RGB, upright and on white."""
    return shown(unpack(content), window)


def shown(picture: Image.Image | Deep, window: str = AUTO) -> Image.Image:
    image = picture.in_eight_bits(window) if isinstance(picture, Deep) else picture
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def unpack(content: bytes, least_side: int | None = None) -> Image.Image | Deep:
    """The upright picture as it is stored. `least_side` allows a smaller one, which is faster."""
    opened = partial(Image.open, formats=FORMATS)
    upright = partial(ImageOps.exif_transpose, in_place=True)
    try:
        if is_dicom(content):
            return read_dicom(content)
        image = opened(io.BytesIO(content))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if has_deep_colour(image):
            return deep_colour(image, opened(io.BytesIO(content)), upright)
        if least_side:
            image.draft(None, (least_side, least_side))
        upright(image)
        return deep_grey(image) if image.mode.startswith(("I", "F")) else shown(image)
    except CasError:
        raise
    except UnidentifiedImageError as error:
        raise CasError("This is not an image in a known format, such as JPEG or PNG.") from error
    except Image.DecompressionBombError as error:
        raise CasError(_TOO_LARGE) from error
    except Exception as error:  # Pillow's decoders raise a dozen kinds on damaged files.
        raise CasError("The image is cut off or damaged.") from error


def preprocess(image: Image.Image, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """The square that a model sees, as [size, size, 3]."""
    square = (preprocessing.size, preprocessing.size)
    resize = ImageOps.fit if preprocessing.crop else Image.Image.resize
    return np.array(resize(image, square, Image.Resampling.BILINEAR))
