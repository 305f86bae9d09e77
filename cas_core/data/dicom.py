"""DICOM files, through pydicom."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from cas_core.data.depth import Deep
from cas_core.data.limits import MAX_PIXELS
from cas_core.errors import CasError

_MARK, _MARK_AT = b"DICM", 128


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
