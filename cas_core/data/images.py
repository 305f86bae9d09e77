"""From a catalog's paths, or uploaded bytes, to pictures in eight-bit RGB.

1. Pillow decodes the file, or pydicom does, and the picture is turned upright.
2. An image of more than eight bits is scaled by a window: the values of black and white. `AUTO`
   takes the image's own smallest and largest, so that no image depends on another, and none in
   training on a held-out one. `FULL` takes the ends of its type.
3. Transparency goes on white, unless that would wipe out the picture.
"""

import io
import os
import re
import stat
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from cas_core.data.catalog import MAX_IMAGE_BYTES, MAX_PIXELS
from cas_core.data.formats import is_dicom, refusal_by_content
from cas_core.data.parquet import RowReader, file_and_row
from cas_core.data.preprocessing import preprocess
from cas_core.errors import CasError
from cas_core.settings.measurements import AUTO, FULL
from cas_core.settings.models import Preprocessing

pillow_heif.register_heif_opener()

THREADS = min(8, os.cpu_count() or 1)
# Pillow knows more formats, but hands some of those to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "HEIF")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}
# Rounding after this window gives exactly the high byte, as Pillow and so most training does.
_HIGH_BYTE = (127.5, 65407.5)

# Levels from 0 to 255, for telling what transparency would do to a picture.
_FAINT, _OPAQUE = 64, 250  # of the fourth band
_INK, _WHITE = 176, 235  # of a pixel's darkest channel; a white shape's fringe stays above _INK
_GROUND_COLOURS = 16  # editors leave a few colours under clear pixels; a photograph has many


class MissingDecoder(CasError):
    """The file may be sound: installing a package would make it readable."""


@dataclass(frozen=True, eq=False)
class DeepImage:
    """An image of more than eight bits, with its values as they are stored."""

    values: NDArray[np.floating]  # [h, w] or [h, w, 3]; NaN where there is no value
    type_range: tuple[float, float]
    inverted: bool = False  # whether the least value is white
    alpha: Image.Image | None = None

    def in_eight_bits(self, window: str) -> Image.Image:
        """Return the picture scaled linearly by a window. A missing value is black."""
        low, high = self._black_and_white(window)
        shares = ((self.values - low) / (high - low or 1)).clip(0, 1)
        shares = np.nan_to_num(1 - shares if self.inverted else shares)
        image = Image.fromarray((255 * shares).round().astype(np.uint8))
        if self.alpha:
            image.putalpha(self.alpha)
        return image

    def _black_and_white(self, window: str) -> tuple[float, float]:
        if window not in (AUTO, FULL):
            low, high = map(float, window.split(","))
            return low, high
        finite = self.values[np.isfinite(self.values)]
        if window == AUTO and finite.size and finite.min() < finite.max():
            return float(finite.min()), float(finite.max())
        return self.type_range


class ImageReader:
    """Reads the images under one root: files, and rows of parquet files."""

    def __init__(self, root: Path, window: str = AUTO) -> None:
        self.root, self.window = Path(root), window
        self._rows = RowReader()

    def read(self, path: str) -> bytes:
        """Return an image's bytes. Links are followed, but no path may itself leave the root."""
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
        """Return an image in RGB, or raise an error that names its path."""
        try:
            return decode(self.read(path), self.window)
        except CasError as error:
            raise CasError(f"Cannot open {path!r} in {self.root}. {error}") from error

    def pixels(self, paths: Iterable[str], preprocessing: Preprocessing) -> NDArray[np.uint8]:
        """Return what the model sees, as [image, size, size, 3]."""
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
        """Return what the model sees, as a JPEG."""
        content = io.BytesIO()
        seen = Image.fromarray(preprocess(self.open(path), preprocessing))
        seen.save(content, "JPEG", quality=90, subsampling=0)
        return content.getvalue()


def decode(content: bytes, window: str = AUTO) -> Image.Image:
    """Return a file's picture, upright and in eight-bit RGB."""
    return in_rgb(unpack(content), window)


def in_rgb(picture: Image.Image | DeepImage, window: str = AUTO) -> Image.Image:
    """Return an unpacked picture in eight-bit RGB."""
    image = picture.in_eight_bits(window) if isinstance(picture, DeepImage) else picture
    if image.has_transparency_data:
        return _without_alpha(image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def unpack(content: bytes, least_side: int | None = None) -> Image.Image | DeepImage:
    """Return a file's upright picture, before any window is applied.

    `least_side` allows a JPEG to be decoded that small, which is faster.
    """
    try:
        return _read_dicom(content) if is_dicom(content) else _read_with_pillow(content, least_side)
    except CasError:
        raise
    except UnidentifiedImageError as error:
        raise CasError(refusal_by_content(content)) from error
    except Image.DecompressionBombError as error:
        limit = f"{MAX_PIXELS // 10**6} million pixels"
        raise CasError(f"The image is too large: the limit is {limit}.") from error
    except Exception as error:  # Pillow's decoders raise a dozen kinds on damaged files.
        raise CasError("The image is cut off or damaged.") from error


def window_note(count: int, window: str) -> str:
    """Return a note that says how a data set's deep images are scaled."""
    images = "1 image has" if count == 1 else f"{count:,} images have"
    if window == AUTO:
        rule = "Each is stretched from its own smallest value to its largest"
        return f"{images} more than 8 bits. {rule}; --window LOW,HIGH sets one scale for all."
    if window == FULL:
        rule = "Each is scaled over the whole range of its type, so one of twelve bits is dark"
    else:
        low, high = window.split(",")
        rule = f"In each, {low} is black and {high} is white"
    return f"{images} more than 8 bits. {rule}; --window {AUTO} stretches each instead."


def _read_with_pillow(content: bytes, least_side: int | None) -> Image.Image | DeepImage:
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if _is_deep_pnm(image):
        return _deep_pnm(image, content)
    if _has_deep_colour(image):
        return _deep_colour(image, Image.open(io.BytesIO(content), formats=_FORMATS))
    if least_side:
        image.draft(None, (least_side, least_side))
    _load_upright(image)
    return _deep_grey(image) if image.mode.startswith(("I", "F")) else in_rgb(image)


def _load_upright(image: Image.Image) -> None:
    image.load()
    # Pillow turns the picture and then writes its metadata anew, which one odd tag can fail.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)


def _deep_grey(image: Image.Image) -> DeepImage:
    """Return an image of Pillow's mode I or F, which its own conversion would clip to white."""
    values = np.asarray(image).astype(np.float64)
    white = 65535
    if image.mode == "F":
        white = 255 if (values > 1).any() else 1
    alpha = None
    if "transparency" in image.info:
        alpha = Image.fromarray(values != image.info["transparency"]).convert("L")
    # Pillow heeds a TIFF's WhiteIsZero only up to eight bits.
    inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    return DeepImage(values, (0, white), inverted, alpha)


def _has_deep_colour(unloaded: ImageFile.ImageFile) -> bool:
    modes = {_raw_mode(tile.args) for tile in unloaded.tile}
    return len(modes) == 1 and modes.pop()[:-1] in ("RGB;16", "RGBA;16", "RGBX;16")


def _deep_colour(image: ImageFile.ImageFile, again: ImageFile.ImageFile) -> DeepImage:
    """Return a 16-bit colour image, given the same file opened twice.

    Pillow keeps only each colour's high byte. Told the other byte order, it keeps the low one.
    """
    mode = _raw_mode(again.tile[0].args)
    swapped = mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]]
    again.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in again.tile
    ]
    _load_upright(image)
    _load_upright(again)
    high, low = (np.asarray(each, np.float32)[..., :3] for each in (image, again))
    alpha = image.getchannel("A") if "A" in image.mode else None
    return DeepImage(256 * high + low, _HIGH_BYTE, alpha=alpha)


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _is_deep_pnm(unloaded: ImageFile.ImageFile) -> bool:
    if unloaded.format != "PPM" or unloaded.mode not in ("I", "RGB"):
        return False
    arguments: Any = unloaded.tile[0].args  # the raw mode and the largest value, if that is odd
    return isinstance(arguments, tuple) and arguments[-1] > 255


def _deep_pnm(unloaded: ImageFile.ImageFile, content: bytes) -> DeepImage:
    """Return the values of a PGM or PPM file, which Pillow would rescale or cut to eight bits."""
    tile: Any = unloaded.tile[0]
    width, height = unloaded.size
    shape = (height, width, 3) if unloaded.mode == "RGB" else (height, width)
    count, body = int(np.prod(shape)), content[tile.offset :]
    if tile.codec_name == "ppm_plain":
        values = np.array(re.sub(rb"#.*", b"", body).split()[:count], np.float32)
    else:
        values = np.frombuffer(body, ">u2", count).astype(np.float32)
    return DeepImage(values.reshape(shape), (0, tile.args[-1]))


def _read_dicom(content: bytes) -> Image.Image | DeepImage:
    """Return values in the modality's own units, such as Hounsfield's, or an eight-bit picture."""
    try:
        import pydicom
        from pydicom import pixels
    except ImportError as error:
        raise MissingDecoder("DICOM needs `pip install pydicom`.") from error

    scan = pydicom.dcmread(io.BytesIO(content))
    stored = _dicom_pixels(scan)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        stored = pixels.apply_color_lut(stored, scan)[..., :3]
        ends = np.array([0, np.iinfo(stored.dtype).max])
    elif stored.dtype.kind == "f":
        ends = np.array([0, 255 if (stored > 1).any() else 1])
    else:
        levels = 2**scan.BitsStored
        ends = np.array([0, levels - 1]) - (levels // 2 if scan.PixelRepresentation else 0)
    values = stored
    if stored.ndim == 2:
        rescale = _dicom_rescale(scan)
        values, ends = (pixels.apply_modality_lut(each, rescale) for each in (stored, ends))
    inverted = scan.PhotometricInterpretation == "MONOCHROME1"
    if stored.dtype == np.uint8 and np.array_equal(values, stored):
        return Image.fromarray(255 - stored if inverted else stored)
    values = values.astype(np.float64)
    if scan.get("PixelPaddingValue") is not None:
        limit = scan.get("PixelPaddingRangeLimit")
        padding = [scan.PixelPaddingValue, scan.PixelPaddingValue if limit is None else limit]
        values[(min(padding) <= stored) & (stored <= max(padding))] = np.nan
    return DeepImage(values, (float(ends.min()), float(ends.max())), inverted)


def _dicom_pixels(scan: Any) -> NDArray[Any]:
    if "Rows" not in scan:
        raise CasError("The DICOM file holds no image.")
    frames = int(scan.get("NumberOfFrames") or 1)
    if frames > 1:
        raise CasError(f"The DICOM file holds {frames} frames. Save each as a file of its own.")
    if scan.Rows * scan.Columns > MAX_PIXELS:
        raise Image.DecompressionBombError
    try:
        return np.asarray(scan.pixel_array)  # colours come as RGB
    except (RuntimeError, NotImplementedError) as error:
        compression = scan.file_meta.TransferSyntaxUID.name
        raise MissingDecoder(
            f"Its compression, {compression}, is damaged or needs `pip install 'pylibjpeg[all]'`."
        ) from error


def _dicom_rescale(scan: Any) -> Any:
    """Return the part of a file that holds its rescale, which Enhanced CT and MR keep deep down."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for group in scan.get(name) or ():
            if group.get("PixelValueTransformationSequence"):
                return group.PixelValueTransformationSequence[0]
    return scan


def _without_alpha(image: Image.Image) -> Image.Image:
    """Return an RGBA picture on white, on black if it is white, or less a band that is no alpha."""
    if image.getchannel("A").getextrema() == (255, 255):
        return image.convert("RGB")
    values = np.asarray(image)
    colours, alpha = values[..., :3], values[..., 3]
    if _is_data_band(colours, alpha):
        return image.convert("RGB")
    on_white = _on_background(image, "white")
    solid = alpha > alpha.max() // 2
    if solid.any() and np.median(colours[solid].min(axis=1)) >= _WHITE:
        ink = np.count_nonzero(np.asarray(on_white).min(axis=2) < _INK)
        if ink < 0.01 * np.count_nonzero(solid):
            return _on_background(image, "black")
    return on_white


def _is_data_band(colours: NDArray[np.uint8], alpha: NDArray[np.uint8]) -> bool:
    """Return whether the fourth band measures something, such as infrared, or is left empty.

    Real transparency leaves much of what is seen opaque, or draws on a plain, clear ground.
    """
    seen = alpha > 0 if alpha.any() else np.ones_like(alpha, bool)
    if _is_one_colour(colours[seen]):
        return False
    if alpha.max() < _FAINT:
        return True
    if (alpha[seen] >= _OPAQUE).mean() > 0.25 or _is_one_colour(alpha[seen]):
        return False
    return bool(seen.mean() >= 0.9 or len(np.unique(colours[~seen], axis=0)) > _GROUND_COLOURS)


def _is_one_colour(pixels: NDArray[np.uint8]) -> bool:
    return bool((pixels == pixels[0]).all())


def _on_background(image: Image.Image, colour: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")
