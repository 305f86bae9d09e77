"""From a catalog's paths, or uploaded bytes, to the pixels that a model sees."""

import io
import os
import stat
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from cas_core.data.limits import MAX_IMAGE_BYTES, MAX_PIXELS
from cas_core.data.rows import RowReader, file_and_row
from cas_core.errors import CasError
from cas_core.spec.learner import Preprocessing

# Pillow knows more, but hands some of those to other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
THREADS = min(8, os.cpu_count() or 1)
_TOO_LARGE = f"The image is too large: the limit is {MAX_PIXELS // 10**6} million pixels."


class ImageReader:
    """Reads the images under one root: files, and rows of parquet files."""

    def __init__(self, root: Path) -> None:
        self.root = Path(root)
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
            return decode(self.read(path))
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


def decode(content: bytes, *, reduced: bool = False) -> Image.Image:
    """The picture in RGB, upright and on white. `reduced` allows a smaller one, which is faster."""
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if reduced:
            image.draft(None, (1, 1))
        ImageOps.exif_transpose(image, in_place=True)
        return _on_white(_in_eight_bits(image))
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


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey values, which Pillow's own conversion would clip to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image))
    white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
    grey = (values.astype(np.float32) * (255 / white)).clip(0, 255).round().astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
