"""The deletion test of LayerCAM against Grad-CAM, on PACS's held-out images.

    python -m experiments.maps PACS_FOLDER

It shares its models with `experiments.units`, writes `results/maps.csv` and prints its table. With
no folder it only prints that.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from cas_core.attention.columns import GRAD_CAM, LAYER_CAM, METHODS, Column
from cas_core.attention.maps import gap, map_sheet
from cas_core.data.splits import image_set, rows_of
from cas_core.settings.tasks import Attention, DeleteByMap, Deletion
from cas_core.study.learner import Learner
from cas_core.study.pictures import Picture, pictures_in, readable
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace
from cas_core.workers import address_of, ask
from experiments.units import STUDY, measure

RESULT = Path(__file__).with_name("results") / "maps.csv"
IMAGES = 28


def varied_pictures(study: StudyReader, learner: Learner, domain: str, count: int) -> list[Picture]:
    """Return a fair draw of images that the model did not train on, from each class in turn."""
    catalog = study.catalog(study.catalog_of(learner, domain))
    rows = rows_of(catalog, learner.fold, image_set(learner.fold, domain))
    rows = rows.drop_duplicates("id").sort_values("id")  # ids are hashes
    turns = rows.groupby("y").cumcount().sort_values(kind="stable")
    with_spares = rows.loc[turns.index[: 2 * count]]  # in case some files are missing
    return readable(pictures_in(study, learner, with_spares), learner, count)


def row(study: StudyReader, learner: Learner) -> dict[str, object]:
    """Areas under the deletion curve: the smaller, the more faithful the map."""
    pictures = varied_pictures(study, learner, learner.held_out, IMAGES)
    figures: dict[str, object] = {"backbone": learner.spec.backbone, "target": learner.target}
    for method in METHODS:
        (cells,) = map_sheet(study, [Column(learner, method=method)], pictures, None).cells
        pixels, *fields = map(np.array, zip(*cells, strict=True))
        request = DeleteByMap(address_of(study, learner), pixels, Attention(*fields))
        curves = Deletion(**ask(request))
        figures[method], figures[f"{method}, shuffled"] = curves.areas.mean(axis=1)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", nargs="?", type=Path)
    if pacs := parser.parse_args().pacs:
        measure(Workspace.find(), pacs)
        study = read_study(Workspace.find(), STUDY)
        rows = pd.DataFrame(row(study, each) for each in study.learners)
        rows.to_csv(RESULT, index=False, float_format="%.3f")
    rows = pd.read_csv(RESULT)
    means = rows.groupby("backbone").mean(numeric_only=True)
    means.loc["all"] = rows.mean(numeric_only=True)
    print(means.round(3).to_string())
    print("LayerCAM − Grad-CAM: {:.3f} ± {:.3f}".format(*gap(rows[LAYER_CAM] - rows[GRAD_CAM])))
