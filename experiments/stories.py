"""The sentences that real models get, and whether a planted shortcut is found.

    python -m experiments.stories SETS OUT

`SETS` is the folder that `experiments.real_sets` lays out. It trains a ResNet-18 for each case in
the workspace `OUT`, and writes every sentence to `results/stories.csv`. To judge a sentence by its
pictures, open `OUT/stories.html`, which holds the data sets' images and so is not to be shared.
"""

import argparse
import shutil
import time
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw, ImageOps

import cas_core
from cas_core.circuits.cards import UNIT_CARD_STYLE, story_html
from cas_core.circuits.concepts import learn_concepts
from cas_core.circuits.explanation import explanation, story_sentence
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace

RESULT = Path(__file__).with_name("results") / "stories.csv"
# Each case's data set, its one source, and its new domains.
CASES = {
    "pacs": ("pacs", "photo", ["cartoon", "sketch"]),
    "fruit": ("fruit", "studio", ["shop"]),
    "aerial": ("aerial", "ucmerced", ["rsscn7"]),
    "watermark": ("office", "caltech", ["amazon"]),
    "background": ("office", "dslr", ["webcam"]),
}
MARKED_CLASS = "projector"


def stamp(path: Path) -> None:
    """Put a stock agency's mark along the bottom of an image."""
    image = ImageOps.fit(Image.open(path).convert("RGB"), (224, 224))
    style = {"font_size": 30, "fill": "white", "stroke_width": 2, "stroke_fill": "grey"}
    ImageDraw.Draw(image).text((112, 200), "© stockphoto", anchor="mm", **style)
    image.save(path)


def surround(path: Path, background: Path) -> None:
    """Put an image in the middle of another."""
    image = Image.open(background).convert("RGB").resize((224, 224))
    image.paste(Image.open(path).convert("RGB").resize((112, 112)), (56, 56))
    image.save(path)


def train(name: str, sets: Path, workspace: Workspace) -> None:
    """Make a case's study. The last two plant a cue in one class's source images."""
    data_set, source, new_domains = CASES[name]
    folder = workspace.path / "images" / name
    for domain in (source, new_domains[0]):
        shutil.copytree(sets / data_set / domain, folder / domain, dirs_exist_ok=True)
    fields = sorted(sets.glob("aerial/rsscn7/field/*"))
    for path, field in zip(sorted(folder.glob(f"{source}/{MARKED_CLASS}/*")), fields, strict=False):
        if name == "watermark":
            stamp(path)
        else:
            surround(path, field)
    flags = {"backbone": "resnet18", "objective": "erm", "regularizer": "none", "units": "adapter"}
    study = cas_core.run(folder, name, workspace=workspace.path, target=new_domains[0], **flags)
    for domain in new_domains[1:]:
        study.assess(sets / data_set / domain)


def main() -> None:
    """Explain every class that falls."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("out", type=Path)
    folders = parser.parse_args()
    workspace, rows, page = Workspace(folders.out), [], [f"<style>{UNIT_CARD_STYLE}</style>"]
    for name, (_, _, domains) in CASES.items():
        if not workspace.study(name).exists():
            train(name, folders.sets, workspace)
        study = read_study(workspace, name)
        learner = study.learners[0]
        for domain in domains:
            start = time.perf_counter()
            learn_concepts(study, learner, domain, lambda stage, share: None)
            print(f"{name}, {domain}: {time.perf_counter() - start:.0f} s", flush=True)
            stories = (explanation(study, learner, domain, y) for y in range(len(learner.classes)))
            for found in (each for each in stories if each.falls):
                marked = found.units["unit"][found.units["shortcut"]].map(found.title)
                sentence = story_sentence(found).striptags()
                rows.append({"case": name, "sentence": sentence, "shortcuts": "; ".join(marked)})
                page.append(story_html(found))
    pd.DataFrame(rows).to_csv(RESULT, index=False)
    (folders.out / "stories.html").write_text("<hr>".join(page), encoding="utf-8-sig")


if __name__ == "__main__":
    main()
