"""How much the audit finds in PACS, with 5 % of its labels swapped and 50 resized copies planted.

    python -m experiments.audit PACS_FOLDER

It resumes where it stopped, and writes `results/audit.json`. The method was chosen on seed 0.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cas_core.audit import audit_labels, copies
from cas_core.data.copies import HASH_BYTES, near_pairs
from cas_core.data.scan import scan
from cas_core.settings.measurements import ImageSet
from cas_core.settings.requests import RunRequest
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.workspace import Workspace
from experiments.pacs import carry_out

SEED, PER_CLASS, SWAPPED, COPIES = 1, 150, 0.05, 50
RESULT = Path(__file__).with_name("results") / "audit.json"
FILTERS = [Image.Resampling[name] for name in ("NEAREST", "BILINEAR", "BICUBIC", "LANCZOS")]


def plant(pacs: Path, folder: Path, workspace: Workspace) -> pd.DataFrame:
    """Each written file's `path`, whether its label is `swapped`, and what it is a `copy_of`."""
    random, scanned = np.random.default_rng(SEED), scan(pacs, memory=workspace.derived)
    rows = scanned.catalog.images.sample(frac=1, random_state=random)
    rows = rows.groupby(["domain", "label"]).head(PER_CLASS).reset_index(drop=True)

    def another(names: tuple[str, ...], name: str) -> str:
        return str(random.choice([each for each in names if each != name]))

    planted, swapped = [], set(random.choice(len(rows), round(SWAPPED * len(rows)), replace=False))
    for n, row in enumerate(rows.itertuples()):
        label = another(scanned.catalog.classes, row.label) if n in swapped else row.label
        path = f"{row.domain}/{label}/{n}{Path(row.path).suffix}"
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(scanned.root / row.path, folder / path)
        planted.append((path, n in swapped, None))
    for n in random.choice(sorted(set(rows.index) - swapped), COPIES, replace=False):
        domain = another(scanned.catalog.domains, rows["domain"][n])
        path, image = (
            f"{domain}/{rows['label'][n]}/copy-{n}.jpg",
            Image.open(folder / planted[n][0]),
        )
        side = round(image.width * random.uniform(0.3, 1.5))
        resized = image.convert("RGB").resize((side, side), FILTERS[random.integers(len(FILTERS))])
        resized.save(folder / path, quality=int(random.integers(60, 96)))
        planted.append((path, False, planted[n][0]))
    return pd.DataFrame(planted, columns=["path", "swapped", "copy_of"])


def share_found(flagged: pd.Series, planted: pd.Series) -> dict[str, float]:
    hits = int(flagged.isin(planted).sum())
    counts = {"planted": len(planted), "flagged": len(flagged), "found": hits}
    return counts | {
        "recall": round(hits / len(planted), 3),
        "precision": round(hits / len(flagged), 3),
    }


def label_figures(study: StudyReader, planted: pd.DataFrame) -> dict[str, object]:
    catalog, learner = study.catalog(study.catalogs[0]), study.learners[0]
    doubted = audit_labels(study, [catalog]).doubted["path"]
    swapped = planted.loc[planted["swapped"], "path"]
    sets = [ImageSet(domain=d, split=split) for d in catalog.domains for split in ("train", "val")]
    answers = map(learner.predictions, sets)
    missed = np.concatenate([x.ids[x.logits.argmax(axis=1) != x.labels] for x in answers])
    mistakes = catalog.images.loc[catalog.images["id"].isin(missed), "path"]
    by_domain = {
        name: share_found(*(paths[paths.str.startswith(name)] for paths in (doubted, swapped)))
        for name in catalog.domains
    }
    return {
        "audit": share_found(doubted, swapped),
        "audit, as many as were swapped": share_found(doubted.head(len(swapped)), swapped),
        "the model's mistakes": share_found(mistakes, swapped),
        "audit, by domain": by_domain,
    }


def copy_figures(study: StudyReader, planted: pd.DataFrame) -> dict[str, object]:
    """A group counts as found if it holds a planted copy with its original."""
    rows, made = copies([study.catalog(study.catalogs[0])]), planted.dropna(subset="copy_of")
    group = rows.set_index("path")["group"]
    joined = made["path"].map(group).where(lambda own: own == made["copy_of"].map(group))
    others = rows[~rows["group"].isin(joined)].groupby("group")["across"].first()
    return share_found(rows["group"].drop_duplicates(), joined) | {
        "flagged and not planted, across": others.value_counts().to_dict()
    }


def search_seconds() -> dict[int, float]:
    """Of CPU time, among random looks."""
    seconds = {}
    for count in (25_000, 100_000, 400_000):
        bits = np.random.default_rng(SEED).integers(0, 256, (count, HASH_BYTES), np.uint8)
        started = time.process_time()
        near_pairs(bits)
        seconds[count] = round(time.process_time() - started, 2)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    workspace, name = Workspace.find(), "audit-pacs"
    folder = workspace.path / "data" / name
    planted = plant(parser.parse_args().data, folder, workspace)
    run = RunRequest(study=name, data=str(folder), backbone=("resnet18",), no_circuits=True)
    carry_out(workspace, [run], None)
    study = read_study(workspace, name)
    if rest := audit_labels(study, [study.catalog(study.catalogs[0])]).rest:
        carry_out(workspace, [rest], None)
    study = read_study(workspace, name)
    figures = {
        "images": len(planted),
        "labels": label_figures(study, planted),
        "copies": copy_figures(study, planted),
        "seconds to search": search_seconds(),
    }
    RESULT.parent.mkdir(exist_ok=True)
    RESULT.write_text(json.dumps(figures, indent=1) + "\n", encoding="utf-8")
    print(json.dumps(figures, indent=1))
