import struct
import sys

import numpy as np
import pytest

from cas_core.data.images import decode
from cas_core.data.scan import scan
from cas_core.errors import CasError
from cas_core.settings.measurements import DataOptions
from tests.support.datasets import DictMemory
from tests.support.scans import colour_png, colour_tiff, dicom, tiff

RAMP = np.array([[0, 1, 2, 5]])
STRETCHED = [0, 51, 102, 255]
COLOURS = np.array([[[0, 819, 4095], [1638, 0, 0]]])


def greys(content, *window):
    return np.asarray(decode(content, *window))[0, :, 0].tolist()


@pytest.mark.parametrize(
    "values",
    [
        (RAMP * 819).astype(np.uint16),
        (RAMP * 13107).astype(np.uint16),
        (RAMP * 600 - 1000).astype(np.int32),
        (RAMP * 1e4 - 3e4).astype(np.float32),
        (RAMP * 1e-4).astype(np.float32),
    ],
)
def test_each_image_is_stretched_over_its_own_range(values):
    assert greys(tiff(values)) == STRETCHED


def test_values_that_are_no_numbers_set_no_scale():
    values = np.array([[np.nan, -np.inf, 1, 2, 6, np.inf]], np.float32)
    assert greys(tiff(values)) == [0, 0, 0, 51, 255, 255]


def test_a_window_sets_one_scale_and_full_is_the_type_s():
    content = tiff((RAMP * 819).astype(np.uint16))
    assert greys(content, "819,1638") == [0, 0, 255, 255]
    assert greys(content, "0,8190") == [0, 26, 51, 128]
    assert greys(content, "full") == [0, 3, 6, 16]


@pytest.mark.parametrize(
    "content",
    [
        colour_png(COLOURS),
        *(colour_tiff(COLOURS, order, deflate) for order in "<>" for deflate in (False, True)),
    ],
    ids=len,
)
def test_deep_colours_keep_their_low_bits(content):
    assert np.asarray(decode(content)).tolist() == [[[0, 51, 255], [102, 0, 0]]]
    assert np.array_equal(decode(content, "full"), COLOURS >> 8)


def test_dicom_is_rescaled_and_inverted():
    pytest.importorskip("pydicom")
    stored = (RAMP * 100).astype(np.uint16)
    assert greys(dicom(stored)) == STRETCHED
    assert greys(dicom(stored, "MONOCHROME1")) == [255, 204, 153, 0]
    assert greys(dicom(stored, RescaleSlope=-1, RescaleIntercept=0)) == [255, 204, 153, 0]
    hounsfield = dicom(stored, RescaleSlope=2, RescaleIntercept=-1000)
    assert greys(hounsfield, "-1000,-500") == [0, 102, 204, 255]
    padded = np.array([[-2000, 0, 100, 500]], np.int16)
    assert greys(dicom(padded, PixelPaddingValue=-2000)) == [0, 0, 51, 255]
    assert greys(dicom(RAMP.astype(np.uint8))) == [0, 1, 2, 5]
    assert greys(dicom(RAMP.astype(np.uint8), "MONOCHROME1")) == [255, 254, 253, 250]
    colours = (COLOURS // 17).astype(np.uint8)
    assert np.array_equal(decode(dicom(colours, "RGB")), colours)
    with pytest.raises(CasError, match="holds 2 frames"):
        decode(dicom(np.stack([stored, stored])))
    with pytest.raises(CasError, match="cut off"):
        decode(dicom(stored)[:-3])


def test_dicom_is_found_without_a_suffix_and_waits_for_its_package(shapes, monkeypatch):
    pytest.importorskip("pydicom")
    for n, name in enumerate(("IM0001", "1.2.840.7", "x.DCM")):
        (shapes / "a/bar" / name).write_bytes(dicom((RAMP + n).astype(np.uint16)))
    memory = DictMemory()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pydicom", None)
        problems = scan(shapes, memory=memory).catalog.problems
    assert ["pip install pydicom" in problem.reason for problem in problems] == [True] * 3
    assert len(scan(shapes, memory=memory).catalog.images) == 63


def test_only_a_deep_image_is_another_under_another_window(shapes):
    (shapes / "a/bar/deep.tif").write_bytes(tiff((RAMP * 819).astype(np.uint16)))
    catalogs = [scan(shapes, DataOptions(window=w)).catalog for w in (None, "full", "0:4095")]
    assert len({catalog.fingerprints["a"] for catalog in catalogs}) == 3
    assert len({catalog.fingerprints["b"] for catalog in catalogs}) == 1
    assert len({tuple(c.images.sort_values("path")["split"]) for c in catalogs}) == 1
    assert "1 image has more than 8 bits. In each, 0 is black and 4095" in catalogs[2].notes[0]


@pytest.mark.parametrize("typed", ["4095", "9,1", "a,b", "0,inf", "0,nan", "1,2,3"])
def test_a_wrong_window_is_refused(typed):
    with pytest.raises(CasError, match="as in 0,4095"):
        DataOptions.parse(window=typed)


def test_full_is_the_range_of_a_dicom_s_stored_bits():
    pytest.importorskip("pydicom")
    stored = (RAMP * 819).astype(np.uint16)
    assert greys(dicom(stored), "full") == [0, 3, 6, 16]
    twelve = dicom(stored // 5, BitsStored=12, HighBit=11, RescaleSlope=2, RescaleIntercept=-1000)
    assert greys(twelve, "full") == [0, 10, 20, 51]
    assert greys(dicom(np.array([[-32768, 0, 32767]], np.int16)), "full") == [0, 128, 255]


@pytest.mark.parametrize("kind", ["Shared", "PerFrame"])
def test_enhanced_ct_is_rescaled(kind):
    pydicom = pytest.importorskip("pydicom")
    group, rescale = pydicom.Dataset(), pydicom.Dataset()
    rescale.RescaleSlope, rescale.RescaleIntercept = 2, -1000
    group.PixelValueTransformationSequence = [rescale]
    content = dicom((RAMP * 100).astype(np.uint16), **{f"{kind}FunctionalGroupsSequence": [group]})
    assert greys(content, "-1000,-500") == [0, 102, 204, 255]


def test_a_range_of_padding_sets_no_scale():
    pytest.importorskip("pydicom")
    padded = np.array([[-2000, -1700, -1500, 0, 100, 500]], np.int16)
    content = dicom(padded, PixelPaddingValue=-1500, PixelPaddingRangeLimit=-2000)
    assert greys(content) == [0, 0, 0, 0, 51, 255]


def test_white_is_zero_in_a_deep_tiff():
    content = tiff((RAMP * 13107).astype(np.uint16))
    black_is_zero = struct.pack("<HHIH", 262, 3, 1, 1)
    content = content.replace(black_is_zero, struct.pack("<HHIH", 262, 3, 1, 0))
    assert greys(content) == greys(content, "full") == [255, 204, 153, 0]


@pytest.mark.parametrize("largest", [4095, 65535])
def test_twelve_bits_in_a_pnm_keep_their_values(largest):
    binary = b"P6 2 1 %d\n" % largest + COLOURS.astype(">u2").tobytes()
    plain = f"P3 2 1 {largest}\n{' '.join(map(str, COLOURS.flat))}".encode()
    for content in (binary, plain):
        assert np.asarray(decode(content)).tolist() == [[[0, 51, 255], [102, 0, 0]]]
    grey = b"P5 4 1 %d\n" % largest + (RAMP * 819).astype(">u2").tobytes()
    assert greys(grey, "0,4095") == STRETCHED
    assert greys(grey, "full")[-1] == round(255 * 4095 / largest)
