"""How well R follows recall, and how much of a fall five units carry, on six real data sets.

    python -m experiments.explanations SETS CACHE

`SETS` is the folder that `experiments.real_sets` lays out, and `CACHE` keeps the backbones'
activations. It writes `results/explanations.csv` and prints its means; with no folders it only
prints. A model is a linear head on a frozen backbone at 128 px, fitted to two thirds of the
sources. Each domain is held out in turn. A matrix sees half of the new images, and the other half
judges it. The columns `unlabelled` are of R with the judge's probabilities in place of labels.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression

from cas_core.circuits.explanation import Fall
from cas_core.circuits.head_units import HeadUnits, UnitValues
from cas_core.circuits.response import Response, faithful_k
from cas_core.engine.concepts import HEAD_CONCEPTS, factorise
from cas_core.engine.feeds import as_images
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.networks.taps import as_tokens
from cas_core.engine.references import Reference, embed_names
from cas_core.estimates.judge import ReferenceFeatures, judge
from cas_core.runs.judging import DEFAULT_REFERENCES
from cas_core.settings.tasks import EmbedNames

RESULT = Path(__file__).with_name("results") / "explanations.csv"
# Whether the head reads the last site's mean, so that its concepts have positions.
BACKBONES = {"resnet18": True, "mobilenetv3_large_100": False, "vit_tiny_patch16_224": False}
SIZE, SPLITS, S_UNITS = 128, 4, 30
LEAST_FALL = 0.1  # a share of a smaller fall is mostly noise
# The number of concepts, the weight of the class evidence and the lead were chosen on these.
TUNED_ON = {"cartoon", "sketch", "art_painting", "caltech", "webcam", "rsscn7", "shop"}


@torch.no_grad()
def activations(name: str, paths: list[Path], file: Path) -> np.ndarray:
    """Return what the head's concepts are learned on, [n, positions, d]."""
    if not file.exists():
        backbone, batches = load_backbone(name, "late", SIZE), []
        for start in range(0, len(paths), 32):
            images = (Image.open(path).convert("RGB") for path in paths[start : start + 32])
            pixels = np.stack([x.resize((SIZE, SIZE), Image.Resampling.BILINEAR) for x in images])
            stream = backbone.prefix(as_images(torch.from_numpy(pixels)))
            for site in backbone.sites:
                stream = site.stage(stream)
            batches.append(as_tokens(stream) if BACKBONES[name] else backbone.neck(stream)[:, None])
        np.save(file, torch.cat(batches).half().numpy())
    return np.load(file).astype(np.float32)


def reference_features(paths: list[Path], file: Path) -> dict[str, np.ndarray]:
    """Return each reference's features of the images, and SigLIP's of the classes' names.

    The references must be in Hugging Face's cache, where any run that estimates puts them.
    """
    if not file.exists():
        images, found = [Image.open(path).convert("RGB") for path in paths], {}
        for key, (name, size) in zip(("siglip", "dino"), DEFAULT_REFERENCES.items(), strict=True):
            folder = Path(hf_hub_download(name, "config.json")).parent
            reference = Reference(folder, size, torch.device("cpu"))
            found[key] = reference.embed_squares(np.stack([reference.square(x) for x in images]))
            if key == "siglip":
                classes = sorted({path.parts[-2] for path in paths})
                found["names"] = embed_names(EmbedNames(folder, classes))
        np.savez(file, **found)
    return {key: values.astype(np.float32) for key, values in np.load(file).items()}


def guessed(features: dict[str, np.ndarray], labels: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Return the judge's probabilities [n, c] for the new images, whose labels it does not see."""
    references = [
        ReferenceFeatures(features[key][~is_new], features[key][is_new], names)
        for key, names in (("siglip", features["names"]), ("dino", None))
    ]
    return judge(references, labels[~is_new], labels.max() + 1).probabilities


def heads(tokens: np.ndarray, labels: np.ndarray, is_new: np.ndarray) -> Iterator[HeadUnits]:
    """Fit a head to the sources, and yield it over channels and over concepts."""
    features = tokens.mean(axis=1)
    is_validation = ~is_new & (np.arange(len(labels)) % 3 == 0)
    is_training, is_shown = ~is_new & ~is_validation, is_new | is_validation
    model = LogisticRegression(C=10 / features[is_training].var(axis=0).sum(), max_iter=200)
    model.fit(features[is_training], labels[is_training])
    weight = (model.coef_ - model.coef_.mean(axis=0)).astype(np.float32)
    dictionary = factorise(tokens[is_shown].reshape(-1, tokens.shape[2]), HEAD_CONCEPTS, weight)
    kinds = {
        "backbone": (features, weight),
        "concepts": (dictionary.values(tokens).mean(axis=1), weight @ dictionary.directions.T),
    }
    for kind, (values, weights) in kinds.items():
        ids, classes = np.arange(len(labels)), np.eye(len(weight))[labels]
        logits = model.decision_function(features)
        every = UnitValues(ids, is_new, values, logits, classes, logits.argmax(axis=1))
        units = [str(number) for number in range(values.shape[1])]
        yield HeadUnits(kind, units, weights, every.select(is_validation), every.select(is_new))


def similarity(head: HeadUnits) -> np.ndarray:
    """Return the node term of the paper's S over the head's units."""
    sides = []
    for images in (head.source, head.new):
        effects = head.weight * images.class_means
        effects *= np.argsort(-np.abs(effects), axis=1).argsort(axis=1) < S_UNITS
        sides.append(effects / np.linalg.norm(effects, axis=1, keepdims=True))
    return (sides[0][:, None] * sides[1]).clip(min=0).sum(axis=2)


def judged(
    matrix: np.ndarray, unseen: UnitValues, score: np.ndarray | None = None
) -> tuple[float, float]:
    """Return a score's ρ with recall, and whether the matrix names the worst class's rival.

    The score is by default a diagonal cell less the largest other of its column.
    """
    others = np.where(np.eye(len(matrix)), -np.inf, matrix)
    score = matrix.diagonal() - others.max(axis=0) if score is None else np.nan_to_num(score)
    worst = int(unseen.recall.argmin())
    if unseen.recall.min() == unseen.recall.max():
        return np.nan, np.nan
    rivals = unseen.rivals(worst)
    rho = spearmanr(score, unseen.recall).statistic if np.ptp(score) else 0.0
    return rho, float(rivals[others[:, worst].argmax()] == rivals.max())


def row_of(head: HeadUnits, guesses: np.ndarray) -> dict[str, float]:
    """Return the figures of one model in one kind of unit."""
    rows = []
    for seed in range(SPLITS):
        order = np.random.default_rng(seed).permutation(len(head.new.ids))
        order = order[np.argsort(head.new.membership[order].argmax(axis=1), kind="stable")]
        seen, unseen = replace(head, new=head.new.select(order[::2])), head.new.select(order[1::2])
        response = Response([seen], faithful_k([seen]))
        guessing = replace(seen, new=replace(seen.new, membership=guesses[order[::2]]))
        blind = Response([guessing], faithful_k([guessing]))
        figures = {
            "r": judged(response.matrix, unseen, response.lead),
            "cells": judged(response.matrix, unseen),
            "s": judged(similarity(seen), unseen),
            "limit": judged(seen.new.confusion.T, unseen, seen.new.recall),
            "unlabelled": judged(blind.matrix, unseen, blind.lead),
        }
        row = {"k": response.k}
        for name, (rho, rival) in figures.items():
            row[f"{name}_rho"], row[f"{name}_rival"] = rho, rival
        rows.append(row)
    row = pd.DataFrame(rows).mean().to_dict()
    if np.nanmax(head.falls) >= LEAST_FALL:
        fall = Fall(head, int(np.nanargmax(head.falls)))
        lost = (fall.source_recall - np.array(fall.knock_out)) / np.nanmax(head.falls)
        row["carried"] = min(fall.shares[fall.story].sum(), 1)
        row["unexplained"] = abs(fall.unexplained)
        row["knocked_out"], row["at_random"] = lost.clip(-1, 1)  # more than all is no better
    return row


def measure(sets: Path, cache: Path) -> Iterator[dict[str, object]]:
    """Yield a row for each data set, backbone, held-out domain and kind of unit."""
    for folder in sorted(sets.iterdir()):
        paths = sorted(folder.glob("*/*/*"))
        domains = np.array([path.parts[-3] for path in paths])
        labels = np.unique([path.parts[-2] for path in paths], return_inverse=True)[1]
        features = reference_features(paths, cache / f"{folder.name}-references.npz")
        guesses = {x: guessed(features, labels, domains == x) for x in np.unique(domains)}
        for backbone in BACKBONES:
            tokens = activations(backbone, paths, cache / f"{folder.name}-{backbone}.npy")
            for domain in np.unique(domains):
                for head in heads(tokens, labels, domains == domain):
                    case = {"set": folder.name, "backbone": backbone, "domain": domain}
                    yield case | {"units": head.kind} | row_of(head, guesses[domain])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    folders = parser.parse_args().folders
    if folders:
        pd.DataFrame(measure(*folders)).to_csv(RESULT, index=False, float_format="%.3f")
    table = pd.read_csv(RESULT)
    table["tuned_on"] = table["domain"].isin(TUNED_ON)
    for groups in (["units"], ["units", "backbone"], ["units", "tuned_on"]):
        print(table.groupby(groups).mean(numeric_only=True).round(2).to_string(), end="\n\n")
