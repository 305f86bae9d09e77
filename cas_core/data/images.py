"""From images of more than eight bits to the eight that a model takes.

A window gives the values of black and white. `AUTO` takes each image's own smallest and largest,
so that no image depends on another, and none in training on a held-out one.

DICOM files, through pydicom.

Images that are rows of a parquet file. Their path is the file's, a `#` and the row's number.

From a catalog's paths, or uploaded bytes, to the pixels that a model sees.
"""

import bisect
import io
import itertools
import os
import re
import stat
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from cas_core.data.catalog import MAX_IMAGE_BYTES, MAX_PIXELS
from cas_core.data.preprocessing import preprocess
from cas_core.errors import CasError
from cas_core.settings.measurements import AUTO, FULL
from cas_core.settings.models import Preprocessing

_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


_MARK, _MARK_AT = b"DICM", 128


_ROW = re.compile(r"(.+\.parquet)#([0-9]{1,12})", re.IGNORECASE)


# Pillow knows more, but hands some of those to other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
THREADS = min(8, os.cpu_count() or 1)
_TOO_LARGE = f"The image is too large: the limit is {MAX_PIXELS // 10**6} million pixels."


@dataclass(frozen=True, eq=False)
class Deep:
    values: NDArray[np.floating]  # [h, w] or [h, w, 3]; NaN where there is no value
    full: Image.Image | None = None  # under `FULL`, where the type has a range
    inverted: bool = False  # the least value is white
    clear: Image.Image | None = None  # how opaque each pixel is

    def in_eight_bits(self, window: str) -> Image.Image:
        finite = self.values[np.isfinite(self.values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        if window not in (AUTO, FULL):
            low, high = map(float, window.split(","))
        elif self.full and (window == FULL or low == high):
            return self.full
        shares = ((self.values - low) / (high - low or 1)).clip(0, 1)
        shares = np.nan_to_num(1 - shares if self.inverted else shares)
        image = Image.fromarray((255 * shares).round().astype(np.uint8))
        if self.clear:
            image.putalpha(self.clear)
        return image


def deep_grey(image: Image.Image) -> Deep:
    """Of Pillow's modes I and F, which its own conversion would clip to white."""
    stored = np.asarray(image)
    values = np.nan_to_num(stored)
    white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
    with np.errstate(over="ignore"):
        grey = (values.astype(np.float32) * (255 / white)).clip(0, 255).round().astype(np.uint8)
    clear = None
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
        clear = Image.fromarray(values != image.info["transparency"]).convert("L")
    return Deep(stored.astype(np.float64), Image.fromarray(grey), clear=clear)


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Ask before its pixels are loaded."""
    modes = {_raw_mode(tile.args) for tile in image.tile}
    return len(modes) == 1 and modes.pop()[:-1] in ("RGB;16", "RGBA;16", "RGBX;16")


def deep_colour(
    image: ImageFile.ImageFile, again: ImageFile.ImageFile, load: Callable[[Image.Image], object]
) -> Deep:
    """Pillow keeps only each colour's high byte. Told the other byte order, it keeps the low."""
    mode = _raw_mode(again.tile[0].args)
    swapped = mode[:-1] + _OTHER_BYTE[mode[-1]]
    again.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in again.tile
    ]
    load(image)
    load(again)
    high, low = (np.asarray(each, np.float32)[..., :3] for each in (image, again))
    return Deep(256 * high + low, image, clear=image.getchannel("A") if "A" in image.mode else None)


def window_note(count: int, window: str) -> str:
    rule = {
        AUTO: "Each is stretched from its own smallest value to its largest",
        FULL: "Each is scaled over the whole range of its type, so one of twelve bits is dark",
    }.get(window, "In each, {} is black and {} is white".format(*window.partition(",")[::2]))
    other = (
        "LOW,HIGH sets one scale for all" if window == AUTO else f"{AUTO} stretches each instead"
    )
    images = "1 image has" if count == 1 else f"{count:,} images have"
    return f"{images} more than 8 bits. {rule}; --window {other}."


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


class MissingDecoder(CasError):
    """The file may be sound: installing a package would make it readable."""


def is_dicom(content: bytes) -> bool:
    return content[_MARK_AT : _MARK_AT + len(_MARK)] == _MARK


def is_dicom_file(file: Path) -> bool:
    try:
        if not file.is_file():  # opening a pipe would wait for ever
            return False
        with file.open("rb") as opened:
            return is_dicom(opened.read(_MARK_AT + len(_MARK)))
    except OSError:
        return False


def read_dicom(content: bytes) -> Image.Image | Deep:
    """Grey values in the modality's own units, such as Hounsfield's; or a picture of eight bits."""
    try:
        import pydicom
        from pydicom import pixels
    except ImportError as error:
        raise MissingDecoder("DICOM needs `pip install 'cas-dashboard[dicom]'`.") from error

    scan = pydicom.dcmread(io.BytesIO(content))
    if "Rows" not in scan:
        raise CasError("The DICOM file holds no image.")
    if (frames := int(scan.get("NumberOfFrames") or 1)) > 1:
        raise CasError(f"The DICOM file holds {frames} frames. Save each as a file of its own.")
    if scan.Rows * scan.Columns > MAX_PIXELS:
        raise Image.DecompressionBombError
    syntax = scan.file_meta.TransferSyntaxUID
    try:
        stored = scan.pixel_array  # colours come as RGB
    except (RuntimeError, NotImplementedError) as error:
        raise MissingDecoder(
            f"Its compression, {syntax.name}, is damaged or needs `pip install 'pylibjpeg[all]'`."
        ) from error
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        stored = pixels.apply_color_lut(stored, scan)[..., :3]
    values = pixels.apply_modality_lut(stored, scan) if stored.ndim == 2 else stored
    inverted = scan.PhotometricInterpretation == "MONOCHROME1"
    if stored.dtype == np.uint8 and np.array_equal(values, stored):
        return Image.fromarray(255 - stored if inverted else stored)
    values = values.astype(np.float64)
    if (padding := scan.get("PixelPaddingValue")) is not None:
        values[stored == padding] = np.nan
    return Deep(values, inverted=inverted)


def row_path(file: str, row: int) -> str:
    return f"{file}#{row:07}"


def file_and_row(path: str) -> tuple[str, int | None]:
    match = _ROW.fullmatch(path) if "#" in path else None
    return (match[1], int(match[2])) if match else (path, None)


@contextmanager
def open_parquet(file: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file) as parquet:
            yield parquet
    except (pyarrow.ArrowException, OSError) as error:
        raise CasError(f"{file.name} is cut off, or is not a parquet file.") from error


def image_column(file: Path, schema: Any) -> str:
    """The column of `{bytes, path}` records, as Hugging Face stores images; else of plain bytes."""
    from pyarrow import types

    for field in sorted(schema, key=lambda field: field.name.casefold() != "image"):
        if types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
            return str(field.name)
        if types.is_binary(field.type) or types.is_large_binary(field.type):
            return str(field.name)
    raise CasError(f"{file.name} has no column of images, only {', '.join(schema.names)}.")


class RowReader:
    """Parquet is read by groups of rows, so the last few groups are kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starts = lru_cache(maxsize=None)(_group_starts)
        self._group = lru_cache(maxsize=2)(_read_group)

    def read(self, file: Path, row: int) -> bytes:
        with self._lock:
            starts = self._starts(file)
            if row >= starts[-1]:
                raise CasError("The row is missing.")
            group = bisect.bisect_right(starts, row) - 1
            cell = self._group(file, group)[row - starts[group]].as_py()
        content = cell["bytes"] if isinstance(cell, dict) else cell
        if not content:
            raise CasError("The row holds no image bytes.")
        return bytes(content)


def _group_starts(file: Path) -> list[int]:
    with open_parquet(file) as parquet:
        sizes = (parquet.metadata.row_group(n).num_rows for n in range(parquet.num_row_groups))
        return [0, *itertools.accumulate(sizes)]


def _read_group(file: Path, group: int) -> Any:
    with open_parquet(file) as parquet:
        return parquet.read_row_group(group, [image_column(file, parquet.schema_arrow)]).column(0)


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
