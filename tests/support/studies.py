"""Studies with planted results, written through the store, for pages and benchmarks."""

import io
from dataclasses import replace
from functools import cache, lru_cache
from itertools import product

import numpy as np
import pandas as pd
from PIL import Image

from cas_core.data.catalog import UNLABELLED, Catalog
from cas_core.data.decoding import image_id
from cas_core.data.splits import candidate_rows, image_set, make_fold, rows_of, sample_by_class
from cas_core.settings.base import key_of
from cas_core.settings.measurements import RESTYLED, Extraction, Measurement
from cas_core.settings.models import LearnerSpec
from cas_core.study import measurements
from cas_core.study.effects import Activations
from cas_core.study.files import write_record
from cas_core.study.measurements import write_features
from cas_core.study.records import Failure, LearnerRecord, TrainingRecord
from cas_core.study.references import (
    ReferenceRecord,
    choose_references,
    features_path,
    write_image_features,
)
from tests.support.tables import synthetic_table

CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
DOMAINS = ("art", "cartoon", "photo", "sketch")
HOSTILE = ("<img src=x>", "![a](b)", "__init__", "=1+1", "猫")
FAILURE = "The loss became NaN at step 12."
# For `write_study`: a small study that can be estimated and repaired, on sketch and on camera.
NEW_DOMAIN = {
    "classes": CLASSES[:5],
    "domains": DOMAINS[1:],
    "learners": 2,
    "widths": (32, 32),
    "each": 40,
    "features": True,
    "weights": True,
    "assessed": "camera",
}

_POOL = list(
    product(
        ("resnet18", "resnet50", "vit_small", "mixer"),
        ("none", "dropout", "weight_decay"),
        ("erm", "irm", "coral", "dann"),
    )
)


def write_study(
    workspace,
    name="planted",
    *,
    classes=CLASSES,
    domains=DOMAINS,
    targets=None,
    learners=4,
    ratios=(),
    waiting=0,
    failed=0,
    effects=("logit",),
    pictures=False,
    problems=(),
    silent=False,
    features=False,
    references=0.5,
    assessed=None,
    not_in_assessed=(),
    each=20,
    weights=False,
    absent=None,
    by_backbone=False,
    **table,
):
    """Write a study and return its folder. Domains and classes are sorted, as a catalog's are.

    In every model class 0 drifts, classes 1 and 2 are entangled, and classes 3 and 4 are
    confused. The later a model comes in a pool, the more its other classes drift.

    - `classes`: names, or a number.
    - `targets`: the held-out domains, None among them for no held-out domain. By default the last.
    - `learners`: up to 48 a fold. The last `waiting` are untrained, and `failed` more have failed.
    - `ratios`: further values of r for the first model.
    - `pictures`: write the image files too, under `<workspace>/pictures/<name>`.
    - `silent`: no unit has any effect, so that every circuit is empty.
    - `features`: plant them too. They tell the classes apart better than the logits do.
    - `references`: with `features`, the noise in two references' features, or None for none.
    - `assessed`: the name of one more domain, without labels. `true_classes` knows them.
    - `not_in_assessed`: the names of classes that this domain has no image of.
    - `each`: the images of a class in a domain.
    - `weights`: keep a file of weights, which a repair needs. No worker can load it.
    - `absent`: for some domains, the number of a class that has no circuit there.
    - `by_backbone`: each model has another backbone.
    - `table`: for `synthetic_table`, such as `k_max`, `widths`, `images`, `heads` or `drift`.
    """
    if isinstance(classes, int):
        classes = [f"class {number:03}" for number in range(classes)]
    domains = sorted(domains)
    images = _images(sorted(classes), [*domains, *filter(None, [assessed])], each)
    images = images[(images["domain"] != assessed) | ~images["label"].isin(not_in_assessed)]
    root = workspace.path / "pictures" / name
    if pictures:
        images["id"] = [_write_picture(root / row.path, row.id) for row in images.itertuples()]
    elif features:  # the first ids must be a fair draw, as hashes are
        images["id"] = np.random.default_rng(0).permutation(images["id"])
    is_new = images["domain"] == assessed
    catalog = Catalog(images[~is_new], "Planted images.", tuple(problems))
    catalogs = dict.fromkeys(catalog.domains, catalog)
    study = workspace.study(name)
    study.create("Planted circuits.")
    study.write_catalog(catalog)
    workspace.set_image_root(name, catalog.key, root)
    if assessed:
        catalogs[assessed] = Catalog(images[is_new].assign(label=UNLABELLED), "Planted images.")
        study.write_catalog(catalogs[assessed], "assessed")
        workspace.set_image_root(name, catalogs[assessed].key, root)

    pool = _POOL[:: 12 if by_backbone else 1][:learners]
    specs = [LearnerSpec(backbone=b, regularizer=r, objective=o) for b, r, o in pool]
    specs += [specs[0].replace(ratio=ratio) for ratio in ratios]
    extractions = [Extraction(effect=effect, k_max=table.get("k_max", 64)) for effect in effects]
    for target, (seed, spec) in product(targets or domains[-1:], enumerate(specs)):
        fold = make_fold(catalog, [domain for domain in domains if domain != target])
        folder = study.learner(f"{spec.backbone}-{spec.objective}-{key_of(spec, fold)[:8]}")
        record = LearnerRecord(
            origin="trained",
            spec=spec,
            fold=fold,
            target=target,
            catalog=catalog.key,
            extractions=extractions,
        )
        write_record(folder.record_path, record)
        if learners - waiting - failed <= seed < learners - waiting:
            write_record(folder.failure_path, Failure(message=FAILURE))
        elif not learners - waiting <= seed < learners:
            folder.write_trained({"head": np.zeros(1)}, {}, TrainingRecord())
            if not weights:  # there is no network, so no page may start a worker
                folder.weights_path.unlink()
            _write_results(folder, record, catalogs, seed, table, silent, features, absent or {})
    if features and references is not None:
        for domain, holder in catalogs.items():
            rows = holder.images[holder.images["domain"] == domain]
            plant_references(study, domain, rows["id"], true_classes(rows), references)
    return study


def plant_references(study, domain, ids, classes, noise=0.5):
    """Give a study two references that see a cluster for each class, which each domain moves."""
    references = tuple(ReferenceRecord(source=f"planted/eye-{key}", key=key) for key in "ab")
    for number, reference in enumerate(references):
        rng = np.random.default_rng([number, *domain.encode()])
        centres = np.random.default_rng(number).normal(size=(max(classes) + 1, 48))
        rows = centres[classes] + 0.3 * rng.normal(size=48)
        rows += noise * rng.normal(size=rows.shape)
        by_id = dict(zip(ids, rows.astype(np.float16), strict=True))
        write_image_features(features_path(study, reference, domain), by_id)
    choose_references(study, references)


def plant_backbone(learner, **table):
    """Give a planted model circuits of its backbone too. `table` is for `synthetic_table`."""
    for what in (each for each in learner.files if each.kind == "effects"):
        domain = learner.domains.index(what.images.domain)
        planted = synthetic_table(len(learner.classes), domain=domain, seed=99, **table)
        layers = tuple(layer._replace(kind="channel") for layer in planted.layers)
        what = what.replace(extraction=what.extraction.replace(units="backbone"))
        measurements.write_table(learner.folder, what, replace(planted, layers=layers))


def look_alike(study, counts):
    """Make so many images of each of these domains look the same."""
    for record in study.catalog_records():
        catalog = study.catalog(record)
        images = catalog.images
        alike = images.groupby("domain").cumcount() < images["domain"].map(counts)
        looks = pd.Series(np.where(alike, "5a" * 32, ""), images["id"])
        study.write_catalog(replace(catalog, looks=looks), record.role)


def true_classes(rows):
    """The class numbers of catalog rows, labelled or not."""
    return np.array([path.split("/")[1] for path in rows["path"].tolist()], np.int64)


def _images(classes, domains, each):
    rows = [
        (f"{d}/{c}/{n}.png", domain, label, "val" if n < each // 2 else "train")
        for (d, domain), (c, label), n in product(
            enumerate(domains), enumerate(classes), range(each)
        )
    ]
    images = pd.DataFrame(rows, columns=["path", "domain", "label", "split"])
    return images.assign(id=images.index + 1)


def _write_picture(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_picture(seed))
    return image_id(_picture(seed))


@cache
def _picture(seed):
    pixels, file = np.random.default_rng(seed).integers(0, 255, (4, 4, 3), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def _write_features(folder, what, ids, classes, logits, seed, shift):
    """The head reads the logits off the first columns. The others hold a cluster for each class."""
    count, width, scale = logits.shape[1], 32, 16
    centres = np.random.default_rng([seed, 0]).normal(size=(count, width))
    rng = np.random.default_rng([seed, 1, *what.images.domain.encode()])
    clusters = centres[classes] + shift * rng.normal(size=width)
    clusters += 0.7 * rng.normal(size=clusters.shape)
    ids, first = np.unique(ids, return_index=True)
    rows = np.hstack([logits / scale, clusters])[first].astype(np.float16)
    head = scale * np.eye(count, count + width, dtype=np.float32), np.zeros(count, np.float32)
    write_features(folder, what.replace(kind="features"), ids, rows, head)


@lru_cache(16)  # a fold's models share them
def _rows_and_classes(catalog, fold, images):
    rows = rows_of(catalog, fold, images)
    return rows, true_classes(rows)


@lru_cache(16)
def _sampled_rows(catalog, fold, images):
    rows = candidate_rows(catalog, fold, images)
    return sample_by_class(rows.assign(y=true_classes(rows)), 8)


def _write_results(folder, record, catalogs, seed, options, silent, features, absent):
    fold, classes = record.fold, len(record.fold.classes)
    rng = np.random.default_rng(seed)
    weakness = seed / (seed + 6)
    drift = dict.fromkeys(range(classes), 0.004 * weakness) | {0: 0.5 + 0.4 * weakness}
    for number, (domain, catalog) in enumerate(catalogs.items()):
        images = image_set(fold, domain)
        where = {"images": images, "fingerprint": catalog.fingerprints[domain]}
        rows, labels = _rows_and_classes(catalog, fold, images)
        logits = rng.normal(size=(len(rows), classes)).astype(np.float32)
        named = np.where((labels == 3) & (rng.random(len(rows)) < 0.4), 4 % classes, labels)
        logits[np.arange(len(rows)), named] += (4 if domain in fold.sources else 2.5) - weakness
        found = measurements.Predictions(rows["id"].to_numpy(), rows["y"].to_numpy(), logits)
        what = Measurement(kind="predictions", **where)
        measurements.write_predictions(folder, what, found)
        if features:
            shift = 0.3 if domain in fold.sources else 0.8
            _write_features(folder, what, found.ids, labels, logits, seed, shift)
        if features and domain in fold.sources:  # a repair is fitted to the training images too
            training = what.replace(images=images.replace(split="train"))
            more, known = _rows_and_classes(catalog, fold, training.images)
            sure = np.random.default_rng(seed).normal(size=(len(more), classes))
            sure += 4 * np.eye(classes)[known]
            _write_features(folder, training, more["id"].to_numpy(), known, sure, seed, shift)
        if domain in fold.sources:
            restyled = Measurement(
                kind="predictions", **where | {"images": images.replace(shift=RESTYLED)}
            )
            measurements.write_predictions(folder, restyled, replace(found, logits=logits / 2))

        for draw, extraction in enumerate(record.extractions):
            planted = {"drift": drift, "seed": seed, "domain": number, "sample": draw} | options
            if domain in absent:
                planted["images"] = [16 * (index != absent[domain]) for index in range(classes)]
            table = synthetic_table(classes, **planted)
            for effects in (*table.nodes, *table.edges) if silent else ():
                effects[:] = 0
            what = Measurement(kind="effects", extraction=extraction, **where)
            measurements.write_table(folder, what, table)

        rows = _sampled_rows(catalog, fold, images)
        units = tuple(rng.random((len(rows), layer.width), np.float32) for layer in table.layers)
        sample = measurements.Sample(
            rows["id"].to_numpy(),
            rows["y"].to_numpy(),
            np.zeros(len(rows), bool),
            Activations(rng.random((len(rows), 16), np.float32), units),
        )
        what = Measurement(kind="activations", extraction=record.extractions[0].method, **where)
        measurements.write_sample(folder, what, sample)
