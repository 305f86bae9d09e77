"""The data sets of WILDS whose columns say less than their loaders know."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cas_core.data.layouts.columns import named


class Publisher(NamedTuple):
    marks: str  # the headings by which its table is known
    columns: dict[str, str]  # as `--column` takes them
    file: str = ""  # set where a column of paths is there, but names no file that is shipped


_PUBLISHERS = (
    Publisher(  # Camelyon17
        "patient node x_coord y_coord tumor center",
        {
            "path": "patches/patient_{patient:03}_node_{node}/"
            "patch_patient_{patient:03}_node_{node}_x_{x_coord}_y_{y_coord}.png",
            "class": "tumor",
            "domain": "center",
        },
    ),
    Publisher(  # RxRx1
        "experiment plate well site sirna_id dataset",
        {
            "path": "images/{experiment}/Plate{plate}/{well}_s{site}.png",
            "class": "sirna_id",
            "domain": "experiment",
            "split": "dataset",
        },
    ),
    Publisher(  # FMoW, whose regions and years must be worked out from other columns
        "category country_code timestamp",
        {"path": "images/rgb_img_{row}.png"},
        "rgb_metadata.csv",
    ),
    Publisher("filename y location_remapped", {"domain": "location_remapped"}),  # iWildCam
    Publisher("img_filename y place", {"domain": "place"}),  # Waterbirds
)


def publishers_columns(file: Path, header: Sequence[str], usual: dict[str, str]) -> dict[str, str]:
    """What a known publisher means by this header, for the roles that have no `usual` column."""
    for marks, columns, name in _PUBLISHERS:
        if name in ("", file.name) and all(named(header, mark) for mark in marks.split()):
            return {role: column for role, column in columns.items() if name or role not in usual}
    return {}
