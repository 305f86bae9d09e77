import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from cas_core.data import images as reader
from cas_core.data.images import ImageReader, decode, unpack
from cas_core.data.preprocessing import preprocess
from cas_core.errors import CasError
from cas_core.settings.models import Preprocessing

WHITE = (255, 255, 255)


def saved(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def flat(mode, colour):
    return Image.new(mode, (8, 8), colour)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (saved(flat("1", 1)), WHITE),
        (saved(flat("L", 90)), (90, 90, 90)),
        (saved(flat("I;16", 90 * 257)), (90, 90, 90)),
        (saved(flat("I;16", 90 * 257), "PPM"), (90, 90, 90)),
        (saved(flat("I;16", 0), transparency=0), WHITE),
        (saved(flat("F", 0.2), "TIFF"), (51, 51, 51)),
        (saved(flat("P", (10, 200, 30)), "GIF"), (10, 200, 30)),
        (saved(flat("P", (10, 200, 30)), transparency=0), WHITE),
        (saved(flat("CMYK", (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (saved(flat("RGBA", (0, 0, 0, 0))), WHITE),
        (saved(flat("RGBA", (0, 0, 0, 255))), (0, 0, 0)),
        (saved(flat("LA", (0, 51))), (204, 204, 204)),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_images_come_out_as_a_viewer_shows_them(content, expected):
    image = decode(content)
    assert (image.mode, image.getpixel((3, 3))) == ("RGB", expected)


def test_a_rotated_photo_comes_out_upright():
    stored = Image.new("RGB", (32, 16))
    stored.paste(WHITE, (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left side is the top
    image = decode(saved(stored, "JPEG", exif=exif))
    assert image.size == (16, 32)
    assert (image.getpixel((8, 4)), image.getpixel((8, 28))) == (WHITE, (0, 0, 0))


@pytest.mark.parametrize("least_side", [None, 8])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "WEBP"])
def test_a_cut_off_image_is_refused(kind, least_side):
    content = saved(Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 50).convert("RGB"), kind)
    with pytest.raises(CasError, match="cut off"):
        unpack(content[: len(content) * 4 // 5], least_side)


def test_other_files_and_huge_images_are_refused():
    for content in (b"", b"<html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n"):
        with pytest.raises(CasError, match="not an image"):
            decode(content)
    for header in (b"P5 9000 9000 255 ", b"P5 90000 90000 255 "):
        with pytest.raises(CasError, match="too large"):
            decode(header)


def test_an_image_is_resized_whole_unless_cropped():
    wide = Image.new("RGB", (96, 32))
    wide.paste(WHITE, (24, 0, 72, 32))
    whole = preprocess(wide, Preprocessing(size=16))
    assert (whole.shape, whole.dtype) == ((16, 16, 3), np.uint8)
    assert (whole[:, 0] == 0).all() and (whole[:, 8] == 255).all()
    assert (preprocess(wide, Preprocessing(size=16, crop=True)) == 255).all()


def test_pixels_keep_their_order_and_match_the_thumbnail(plain):
    images, seen = ImageReader(plain.root), Preprocessing(size=8)
    paths = list(plain.catalog.images["path"][::-1])
    batch = images.pixels(paths, seen)
    assert np.array_equal(batch, [np.asarray(Image.open(plain.root / path)) for path in paths])
    assert images.pixels([], seen).shape == (0, 8, 8, 3)
    thumbnail = np.asarray(decode(images.thumbnail(paths[0], seen)), int)
    assert np.abs(thumbnail - batch[0]).mean() < 8


def test_no_path_leaves_the_root(shapes):
    for path in ("../b/bar/000.png", "bar/../../b/bar/000.png", str(shapes / "b/bar/000.png")):
        with pytest.raises(CasError, match="leads out"):
            ImageReader(shapes / "a").open(path)


def test_a_moved_or_oversized_file_is_named(shapes, monkeypatch):
    with pytest.raises(CasError, match=r"'a/gone.png'.*missing"):
        ImageReader(shapes).pixels(["a/bar/000.png", "a/gone.png"], Preprocessing())
    monkeypatch.setattr(reader, "MAX_IMAGE_BYTES", 10)
    with pytest.raises(CasError, match="too large"):
        ImageReader(shapes).open("a/bar/000.png")


def rgba(colours, alpha):
    return saved(Image.fromarray(np.dstack([colours, alpha]).astype(np.uint8)))


NOISE = np.random.default_rng(0).integers(0, 256, (8, 8, 4))
STROKE = 255 * np.tri(8, k=-4)


def test_a_white_drawing_on_transparent_goes_on_black():
    assert np.array_equal(decode(rgba(np.full((8, 8, 3), 255), STROKE)).convert("L"), STROKE)


@pytest.mark.parametrize(
    "colours", [np.zeros((8, 8, 3)), np.full((8, 8, 3), (255, 255, 0)), NOISE[..., :3]]
)
def test_any_other_drawing_stays_on_white(colours):
    expected = np.where(STROKE[..., None], colours, 255)
    assert np.array_equal(decode(rgba(colours, STROKE)), expected)


@pytest.mark.parametrize("band", [NOISE[..., 3], NOISE[..., 3] // 16, np.zeros((8, 8))])
def test_a_fourth_band_that_is_no_transparency_is_dropped(band):
    assert np.array_equal(decode(rgba(NOISE[..., :3], band)), NOISE[..., :3])


def test_a_soft_drawing_on_a_clear_ground_stays_transparent():
    drawn = STROKE == 0
    content = rgba(
        np.where(drawn[..., None], NOISE[..., :3], NOISE[..., :1] % 3),
        (NOISE[..., 3] // 2 + 1) * drawn,
    )
    assert (np.asarray(decode(content))[~drawn] == 255).all()


def test_one_mistyped_exif_tag_does_no_harm():
    # The orientation, and then a resolution that is text in place of a fraction.
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    content = saved(Image.new("RGB", (32, 16)), "JPEG", exif=exif)
    with pytest.raises((TypeError, ValueError, struct.error)):
        ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert decode(content).size == (16, 32)


def test_a_heic_photo_is_read_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(Image.new("RGB", (128, 64), (200, 30, 30)), "HEIF", exif=exif.tobytes())
    image = decode(content)
    assert image.size == (64, 128)
    assert image.getpixel((9, 9)) == pytest.approx((200, 30, 30), abs=4)
    with pytest.raises(CasError, match="HEIC image is cut off"):
        decode(content[:40])
