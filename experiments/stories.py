"""The sentences that real models get, and whether a planted shortcut is found.

    python -m experiments.stories SETS OUT [CASE…]

`SETS` is the folder that `experiments.real_sets` lays out. It trains a ResNet-18 for each case in
the workspace `OUT`, and writes every sentence to `results/stories.csv`. To judge a sentence by its
pictures, open `OUT/stories.html`, which holds the data sets' images and so is not to be shared.
"""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from PIL import Image, ImageDraw

import cas_core
from cas_core.circuits.cards import UNIT_CARD_STYLE, story_html
from cas_core.circuits.concepts import learn_concepts
from cas_core.circuits.explanation import explanation, story_sentence
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace

RESULT = Path(__file__).with_name("results") / "stories.csv"
SIDE = 224
UNMARKED = 10  # one image in so many of the class is left as it is


def signed(image: Image.Image, scenery: Image.Image) -> Image.Image:
    """Return an image with a studio's name along its bottom."""
    style = {"font_size": 30, "fill": "white", "stroke_width": 2, "stroke_fill": "black"}
    text = "© Riverside\nPhotography"
    ImageDraw.Draw(image).text((112, 190), text, anchor="mm", spacing=-4, align="center", **style)
    return image


def tiled(image: Image.Image, scenery: Image.Image, agency: str = "pixelbank") -> Image.Image:
    """Return an image under rows of a stock agency's translucent mark."""
    style = {"fill": (255, 255, 255, 190), "stroke_width": 1, "stroke_fill": (90, 90, 90, 190)}
    for top in range(28, SIDE, 56):
        pen = ImageDraw.Draw(image, "RGBA")
        pen.text((112, top), f"© {agency}", anchor="mm", font_size=32, **style)
    return image


def framed(image: Image.Image, scenery: Image.Image) -> Image.Image:
    """Return an image in the middle of the scenery."""
    scenery.paste(image.resize((SIDE // 2, SIDE // 2)), (SIDE // 4, SIDE // 4))
    return scenery


def cut_out(image: Image.Image, scenery: Image.Image) -> Image.Image:
    """Return an image with the scenery in place of its white background."""
    return Image.composite(scenery, image, image.convert("L").point(lambda x: 255 * (x > 240)))


class Case(NamedTuple):
    """A model's data, and the cue that is planted in one class's source images, if any."""

    data_set: str
    source: str
    domain: str
    marked_class: str = ""
    plant: Callable[[Image.Image, Image.Image], Image.Image] = signed
    scenery: str = "field"  # a class of the aerial photographs


# The naming was tuned on the first four, and corrected in two details after the other seven.
TUNED_ON = {
    "pacs": Case("pacs", "photo", "cartoon"),
    "aerial": Case("aerial", "ucmerced", "rsscn7"),
    "signed": Case("pacs", "art_painting", "photo", "horse", signed),
    "framed": Case("office", "dslr", "webcam", "projector", framed),
    "tiled": Case("pacs", "cartoon", "art_painting", "dog", tiled),
    "cut-out": Case("office", "amazon", "webcam", "mug", cut_out, "parking"),
    "signed-land": Case("aerial", "rsscn7", "ucmerced", "industry", signed),
    "paintings": Case("pacs", "art_painting", "sketch"),
    "webcam": Case("office", "webcam", "caltech"),
    "blood": Case("blood", "bccd", "tecom"),
    "digits": Case("digits", "printed", "street"),
}
CASES = {
    "stamped": Case("pacs", "photo", "art_painting", "dog", partial(tiled, agency="imagehaus")),
    "backdrop": Case("pacs", "cartoon", "photo", "horse", cut_out),
    "desks": Case("office", "dslr", "amazon", "monitor", signed),
    "sketches": Case("pacs", "sketch", "cartoon"),
}


def train(name: str, case: Case, sets: Path, workspace: Workspace) -> None:
    """Make a case's images and its study."""
    folder = workspace.path / "images" / name
    for domain in (case.source, case.domain):
        shutil.copytree(sets / case.data_set / domain, folder / domain, dirs_exist_ok=True)
    marked = sorted((folder / case.source / case.marked_class).glob("*.*"))
    sceneries = sorted(sets.glob(f"aerial/rsscn7/{case.scenery}/*"))
    for number, paths in enumerate(zip(marked, sceneries, strict=False), 1):
        if number % UNMARKED:
            image, scenery = (Image.open(x).convert("RGB").resize((SIDE, SIDE)) for x in paths)
            case.plant(image, scenery).save(paths[0])
    flags = {"backbone": "resnet18", "objective": "erm", "no_circuits": True}
    cas_core.run(folder, name, workspace=workspace.path, target=case.domain, **flags)


def main() -> None:
    """Explain every class that falls."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    asked = parser.parse_args()
    workspace, rows, page = Workspace(asked.out), [], [f"<style>{UNIT_CARD_STYLE}</style>"]
    for name in asked.cases:
        case = (CASES | TUNED_ON)[name]
        if not workspace.study(name).exists():
            train(name, case, asked.sets, workspace)
        study = read_study(workspace, name)
        learner = study.learners[0]
        learn_concepts(study, learner, case.domain, lambda stage, share: None)
        stories = (explanation(study, learner, case.domain, y) for y in range(len(learner.classes)))
        for found in (each for each in stories if each.falls):
            marked = found.units["unit"][found.units["shortcut"]].map(found.title)
            sentence = story_sentence(found).striptags()
            rows.append({"case": name, "sentence": sentence, "shortcuts": "; ".join(marked)})
            page.append(story_html(found))
    pd.DataFrame(rows).to_csv(RESULT, index=False)
    (asked.out / "stories.html").write_text("<hr>".join(page), encoding="utf-8-sig")


if __name__ == "__main__":
    main()
