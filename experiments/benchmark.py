"""The benchmark of estimates, labels and repairs: the product's commands on seven real data sets.

    python -m experiments.benchmark SETS WORKSPACE [--only SET ...]

`SETS` comes from `experiments.real_sets`. Each domain is held out in turn, and one class is left
out of the sources, to stand for images of no known class. Two thirds of a case's images are the
folder that is assessed and repaired for. The last third is a later folder, which tests the repair.

Every finished domain adds its rows to results/benchmark.csv, so the command resumes. The tables
come from `experiments.benchmark_tables`.
"""

import argparse
import shutil
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

import cas_core
from cas_core import workers
from cas_core.estimates.evidence import evidence_on
from cas_core.ranking.baselines import atc
from cas_core.study.files import read_arrays
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace

RESULTS = Path(__file__).with_name("results") / "benchmark.csv"
UNKNOWN_SHARE, SKEW, LABELS = 0.15, 10, 30
WEAK_RECALL = 0.6
# The default pool's two backbones with its plainest objective, small enough for two cores.
RUN: dict[str, Any] = {"objective": "erm", "no_circuits": True}
BACKBONES = {"resnet18": {}, "dinov2_small": {"image_size": 84, "recipe": {"steps": 40}}}


def images_of(folder: Path) -> pd.DataFrame:
    """Return a data set's images, each with its domain and class."""
    paths = sorted(folder.glob("*/*/*"))
    return pd.DataFrame(
        [(x, x.parent.parent.name, x.parent.name) for x in paths],
        columns=["path", "domain", "label"],
    )


def cases_of(
    new: pd.DataFrame, strangers: pd.DataFrame, unshifted: pd.DataFrame, random: np.random.Generator
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each case's name and images."""
    classes = random.permutation(new["label"].unique())
    yield "whole", new
    shares = dict(zip(classes, np.geomspace(1, 1 / SKEW, len(classes)), strict=True))
    groups = new.groupby("label")["label"]
    yield "skewed", new[groups.cumcount() < groups.transform("size") * new["label"].map(shares)]
    yield "absent", new[new["label"].isin(random.permutation(classes)[: (len(classes) + 1) // 2])]
    odds = UNKNOWN_SHARE / (1 - UNKNOWN_SHARE)
    strangers = strangers.head(round(odds * len(new))).assign(label="unknown")
    yield "unknown", pd.concat([new.head(round(len(strangers) / odds)), strangers])
    yield "no shift", unshifted


def write_folder(images: pd.DataFrame, folder: Path) -> pd.Series:
    """Link images into a folder without their labels, and return each file's class by its name."""
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"{zlib.crc32(str(path).encode()):08x}{path.suffix}" for path in images["path"]]
    for name, path in zip(names, images["path"], strict=True):
        if not (folder / name).exists():
            (folder / name).symlink_to(path)
    return pd.Series(images["label"].to_numpy(), names)


class Fold:
    """One held-out domain of one data set, as a study with a ResNet-18 and a DINOv2-S."""

    def __init__(self, sources: pd.DataFrame, name: str, workspace: Path) -> None:
        self.workspace, self.folder = workspace, workspace / "folders" / name
        for (domain, label), images in sources.groupby(["domain", "label"]):
            write_folder(images, self.folder / "sources" / str(domain) / str(label))
        for backbone, changes in BACKBONES.items():
            self.study = cas_core.run(
                self.folder / "sources",
                name,
                workspace=workspace,
                backbone=backbone,
                **RUN | changes,
            )
        for learner in self.reader().learners:
            if learner.record.repaired:  # of an interrupted run
                self.study.delete(learner=learner.id)
        if assessed := list(self.reader().assessed):
            self.study.delete(domain=assessed)
        self.resnet = next(x.id for x in self.reader().learners if x.spec.backbone == "resnet18")

    def reader(self) -> Any:
        """Return the study as it is now."""
        return read_study(Workspace.find(self.workspace), self.study.name)

    def assess(self, images: pd.DataFrame, name: str, learner: str | None) -> dict[str, Any]:
        """Assess a folder, and return the product's figures beside the truth and the baselines."""
        truth = write_folder(images, self.folder / name)
        found = self.study.assess(self.folder / name, learner)
        rows = found["predictions"].set_index("path").assign(true=truth)
        right = rows["predicted"] == rows["true"]
        recall = right.groupby(rows["true"]).mean()
        verdicts = found["classes"].set_index("class")["verdict"]
        weak = recall[recall < WEAK_RECALL].index.intersection(verdicts.index)
        is_unknown = rows["true"] == "unknown"
        return self.baselines(found["learner"], name) | {
            "images": len(rows),
            "true": right.mean(),
            "basis": found["basis"],
            "estimate": found["accuracy"],
            "low": found["accuracy_low"],
            "high": found["accuracy_high"],
            "absent_fails": (verdicts.drop(recall.index, errors="ignore") == "fails").sum(),
            "weak": len(weak),
            "weak_fails": (verdicts[weak] == "fails").sum(),
            "unknown_found": rows.loc[is_unknown, "unknown"].mean(),
            "false_alarms": rows.loc[~is_unknown, "unknown"].mean(),
        }

    def baselines(self, learner_id: str, domain: str) -> dict[str, float]:
        """Return mean confidence, ATC and the references' bare answers, and the judge's doubts."""
        study = self.reader()
        learner = study.learner(learner_id)
        logits, evidence = learner.predictions(domain).logits, evidence_on(study, learner, domain)
        sources = [learner.predictions(source) for source in learner.fold.sources]
        judgement = evidence.judgement
        predicted = logits.argmax(axis=1)[evidence.judged]
        return {
            "confidence": softmax(logits, axis=1).max(axis=1).mean(),
            "atc": atc(
                np.concatenate([each.logits for each in sources]),
                np.concatenate([each.labels for each in sources]),
                logits,
            ),
            "bare": np.mean(judgement.answers == predicted),
            "judged": judgement.probabilities[np.arange(len(predicted)), predicted].mean(),
            "disagreement": judgement.disagreement,
            "median_vote": judgement.median_vote,
        }

    def label(self, images: pd.DataFrame, name: str) -> None:
        """Draw a sample of an assessed folder, and give it its true labels."""
        truth, file = write_folder(images, self.folder / name), self.folder / "labels.csv"
        drawn = self.study.label(name, draw=LABELS, learner=self.resnet)
        assert isinstance(drawn, pd.DataFrame)
        drawn.assign(**{"class": drawn["path"].map(truth)}).to_csv(file, index=False)
        self.study.label(name, file, learner=self.resnet)

    def repair(self, name: str, later: pd.DataFrame, unseen: pd.DataFrame) -> dict[str, Any]:
        """Repair the ResNet, and return its true gains on images that the repair did not see."""
        found = self.study.repair(name, self.resnet)
        if found["learner"] is None:
            return {"gain": 0.0}
        study, row = self.reader(), {"repaired": found["learner"]}
        old, head = study.learner(self.resnet), head_of(study.learner(found["learner"]))
        for key, images in (("gain", later), ("domain_gain", unseen)):
            truth = write_folder(images, self.folder / "everything")
            paths = self.study.predictions(old.id, "everything")
            features = self.study.features(old.id, "everything")
            paths["new"] = np.array(old.classes)[(features @ head[0].T + head[1]).argmax(axis=1)]
            answers = paths.set_index("path").reindex(truth.index).dropna(subset="new")
            truth = truth[answers.index]
            gained = (answers["new"] == truth).astype(float) - (answers["predicted"] == truth)
            row[key] = (
                gained.mean()
                if key == "gain"
                else gained.groupby(truth).mean().drop("unknown", errors="ignore").mean()
            )
        row |= {name: found[name] for name in ("gain_low", "gain_high")}
        return row | {"source_gain": found["source_after"] - found["source_before"]}


def head_of(learner: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight and bias of a model's last layer."""
    weights = read_arrays(learner.folder.weights_path)
    return weights["head.weight"], weights["head.bias"]


def run_fold(folder: Path, domain: str, workspace: Path) -> Iterator[dict[str, Any]]:
    """Yield the rows of one held-out domain."""
    random = np.random.default_rng(zlib.crc32(f"{folder.name} {domain}".encode()))
    # Which class is unknown, and which source images are kept back, is the same in every fold.
    images = images_of(folder).sample(frac=1, random_state=0)
    stranger = sorted(set(images["label"]))[
        zlib.crc32(folder.name.encode()) % images["label"].nunique()
    ]
    known, strangers = images[images["label"] != stranger], images[images["label"] == stranger]
    new, others = known[known["domain"] == domain], known[known["domain"] != domain]
    kept_back = others.groupby(["domain", "label"]).cumcount() % 4 == 3
    strangers = strangers[strangers["domain"] == domain]
    fold = Fold(others[~kept_back], f"{folder.name}-{domain}", workspace)
    # One pass over all of these images serves every case, since a model sees no image twice.
    fold.assess(pd.concat([new, strangers, others[kept_back]]), "everything", fold.resnet)

    for case, members in cases_of(new, strangers, others[kept_back], random):
        members = members.sample(frac=1, random_state=1)
        now, later = members[: 2 * len(members) // 3], members[2 * len(members) // 3 :]
        unseen = (others[kept_back] if case == "no shift" else new).drop(now.index, errors="ignore")
        about = {"set": folder.name, "domain": domain, "case": case}
        yield about | {"model": "to take"} | fold.assess(now, "now", None)
        for model in ("resnet", "resnet with labels"):
            if model != "resnet":
                fold.label(now, "now")
            row = fold.assess(now, "now", fold.resnet) | fold.repair("now", later, unseen)
            repaired = row.pop("repaired", None)
            yield about | {"model": model} | row
            if repaired and model == "resnet":
                yield about | {"model": "repaired, later"} | fold.assess(later, "later", repaired)
                fold.study.delete(domain="later")
                shutil.rmtree(fold.folder / "later")
            if repaired:
                fold.study.delete(learner=repaired)
        fold.study.delete(domain="now")
        shutil.rmtree(fold.folder / "now")


def main() -> None:
    """Run the folds that results/benchmark.csv lacks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--only", nargs="+", metavar="SET")
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    # Hundreds of short runs would otherwise spend most of their time importing torch.
    workers.WorkerProcess = lambda: ThreadPoolExecutor(1)  # type: ignore[assignment,misc]
    for folder in sorted(arguments.sets.glob("*/*/")):
        results = arguments.results
        done = pd.read_csv(results) if results.exists() else pd.DataFrame(columns=["set", "domain"])
        is_done = ((done["set"] == folder.parent.name) & (done["domain"] == folder.name)).any()
        if not is_done and folder.parent.name in (arguments.only or [folder.parent.name]):
            shutil.rmtree(
                arguments.workspace / "folders" / f"{folder.parent.name}-{folder.name}",
                ignore_errors=True,
            )
            rows = pd.DataFrame(run_fold(folder.parent, folder.name, arguments.workspace))
            pd.concat([done, rows]).round(4).to_csv(results, index=False)


if __name__ == "__main__":
    main()
