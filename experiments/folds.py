"""The folds that methods are designed on, and those that only test them once they are frozen."""

from functools import cache

from cas_core.data.digits import write_digits
from cas_core.study.workspace import Workspace

DESIGN_FOLDS, TEST_FOLDS = ("sketch", "art_painting"), ("cartoon", "photo")
DIGITS = ("collage", "handwritten", "printed", "street")  # all four serve for design


@cache
def digits_folder() -> str:
    folder = Workspace.find().path / "data" / "digits"
    write_digits(folder)
    return str(folder)
