"""The file formats that are read, and what to tell a user about the others.

A format that is not read is refused by its own name, with what to do. It is known by its suffix,
or by its first bytes where the suffix promises an image.
"""

import re

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".hif", ".dcm", ".dicom"),
)
TEXT_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, ".parquet")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

DICOM_HEAD = 132  # bytes: a preamble of 128, and then the letters DICM

_AS_IMAGES = "Save its images as PNG files."
_AS_PNG = "Convert it to PNG."
_AS_CSV = "Save its labels as CSV, with the columns path and class."
_AS_SLICES = "Save its slices as 16-bit PNG or TIFF files."

# The suffixes of each format that is not read, its name, and what to do.
_UNREAD = (
    (".xlsx .xlsm .xls", "an Excel workbook", _AS_CSV),
    (".ods .numbers", "a spreadsheet", _AS_CSV),
    (".xml", "an XML file", _AS_CSV),
    (".yaml .yml", "a YAML file", _AS_CSV),
    (".db .sqlite", "an SQLite database", _AS_CSV),
    (".mat", "a MATLAB file", "Save its images as PNG files, and its labels as CSV."),
    (".nii .nii.gz", "a NIfTI volume", _AS_SLICES),
    (".nrrd .mha .mhd", "an NRRD or MetaImage volume", _AS_SLICES),
    (".czi .nd2 .lif", "a microscope's own file (CZI, ND2 or LIF)", _AS_SLICES),
    (".fits", "a FITS file", _AS_SLICES),
    (".svs .ndpi .mrxs", "a whole-slide image", "Cut it into tiles, and save those as PNG."),
    (".dng .cr2 .cr3 .nef .arw .orf .raf .rw2", "a camera's RAW file", "Export it as JPEG."),
    (".mp4 .mov .avi .mkv .webm", "a video", "Save its frames as JPEG files."),
    (".svg", "an SVG drawing", _AS_PNG),
    (".psd", "a Photoshop (PSD) file", _AS_PNG),
    (".jxl", "a JPEG XL image", _AS_PNG),
    (".exr", "an OpenEXR image", _AS_PNG),
    (".pdf", "a PDF document", _AS_IMAGES),
    (".npy .npz", "a NumPy array", _AS_IMAGES),
    (".h5 .hdf5", "an HDF5 file", _AS_IMAGES),
    (".tfrecord .tfrecords .tfrec", "a TFRecord file", _AS_IMAGES),
    (".mdb .lmdb", "an LMDB database", _AS_IMAGES),
    (".pkl .pickle", "a Python pickle", _AS_IMAGES),
    (".arrow .feather", "an Arrow file", "Save it as parquet."),
    (".zip", "a ZIP archive", "Unpack it."),
    (".tar .tgz .tar.gz .tar.xz .tar.bz2", "a tar archive", "Unpack it."),
    (".gz .xz .bz2 .7z .rar", "a compressed archive", "Unpack it."),
)

# What a file that Pillow cannot identify really is, by its first bytes.
_SIGNATURES = {
    rb"version https://git-lfs": "This is a Git LFS pointer, not an image. Run `git lfs pull`.",
    rb"(?i)\s*<(!doctype html|html)": "This is a web page (HTML), not an image. Download it again.",
    rb"\s*(<\?xml.*)?<svg": f"This is an SVG drawing, which is not read. {_AS_PNG}",
    rb"%PDF": f"This is a PDF document, which is not read. {_AS_IMAGES}",
    rb"\xff\x0a|....JXL ": f"This is a JPEG XL image, which is not read. {_AS_PNG}",
    rb"....ftyp(hei|mif)": "The HEIC image is cut off or damaged.",
    rb"II[*+]\0|MM\0[*+]": "The TIFF image is damaged, or its bands or number type are not read. "
    "Save it with one band or three.",
}
_SIGNATURE_BYTES = 512


def is_image_name(name: str) -> bool:
    """Return whether a file's name ends in the suffix of an image format that is read."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_dicom(content: bytes) -> bool:
    """Return whether these bytes start a DICOM file."""
    return content[DICOM_HEAD - 4 : DICOM_HEAD] == b"DICM"


def refusal_by_name(name: str) -> str | None:
    """Return why a file of this name is not read, if its suffix is a known format's."""
    for suffixes, kind, advice in _UNREAD:
        if name.lower().endswith(tuple(suffixes.split())):
            return f"This is {kind}, which is not read. {advice}"
    return None


def refusal_by_content(content: bytes) -> str:
    """Return why bytes that no decoder recognises are not read."""
    for signature, reason in _SIGNATURES.items():
        if re.match(signature, content[:_SIGNATURE_BYTES], re.DOTALL):
            return reason
    return "This is not an image in a known format, such as JPEG or PNG."
