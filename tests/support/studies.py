"""Studies with planted results, written through the store, for pages and benchmarks."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from PIL import Image

from cas_core.circuits.table import Activations
from cas_core.data.catalog import Catalog
from cas_core.data.folds import candidate_rows, image_set, make_fold, rows_of, sample_by_class
from cas_core.data.verdicts import image_id
from cas_core.spec.base import key_of
from cas_core.spec.learner import LearnerSpec
from cas_core.spec.measure import RESTYLED, Extraction, Measurement
from cas_core.store import measurements
from cas_core.store.files import write_record
from cas_core.store.records import Failure, LearnerRecord, TrainingRecord
from tests.support.tables import synthetic_table

CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
DOMAINS = ("art", "cartoon", "photo", "sketch")
HOSTILE = ("<img src=x>", "![a](b)", "__init__", "=1+1", "猫")
FAILURE = "The loss became NaN at step 12."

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
    **table,
):
    """Write a study and return its folder. Domains and classes are sorted, as a catalog's are.

    In every learner class 0 drifts, classes 1 and 2 are entangled, and classes 3 and 4 are
    confused. The later a learner comes in a pool, the more its other classes drift.

    - `classes`: names, or a number.
    - `targets`: the held-out domains, None among them for no held-out domain. By default the last.
    - `learners`: up to 48 a fold. The last `waiting` are untrained, and `failed` more have failed.
    - `ratios`: further values of r for the first learner.
    - `pictures`: write the image files too, under `<workspace>/pictures/<name>`.
    - `silent`: no unit has any effect, so that every circuit is empty.
    - `table`: for `synthetic_table`, such as `k_max`, `widths`, `images`, `heads` or `drift`.
    """
    if isinstance(classes, int):
        classes = [f"class {number:03}" for number in range(classes)]
    domains = sorted(domains)
    images, root = _images(sorted(classes), domains), workspace.path / "pictures" / name
    if pictures:
        images["id"] = [_write_picture(root / row.path, row.id) for row in images.itertuples()]
    catalog = Catalog(images, "Planted images.", tuple(problems))
    study = workspace.study(name)
    study.create("Planted circuits.")
    study.write_catalog(catalog)
    workspace.set_image_root(name, catalog.key, root)

    specs = [LearnerSpec(backbone=b, regularizer=r, objective=o) for b, r, o in _POOL[:learners]]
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
            _write_results(folder, record, catalog, seed, table, silent)
    return study


def _images(classes, domains, each=20):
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
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (4, 4, 3), np.uint8)).save(path)
    return image_id(path.read_bytes())


def _write_results(folder, record, catalog, seed, options, silent):
    folder.write_trained({"head": np.zeros(1)}, {}, TrainingRecord())
    folder.weights_path.unlink()  # there is no network, so no page may start a worker
    fold, classes = record.fold, len(record.fold.classes)
    rng = np.random.default_rng(seed)
    weakness = seed / (seed + 6)
    drift = dict.fromkeys(range(classes), 0.004 * weakness) | {0: 0.5 + 0.4 * weakness}
    for number, domain in enumerate(catalog.domains):
        images = image_set(fold, domain)
        where = {"images": images, "fingerprint": catalog.fingerprints[domain]}
        rows = rows_of(catalog, fold, images)
        labels = rows["y"].to_numpy()
        logits = rng.normal(size=(len(rows), classes)).astype(np.float32)
        named = np.where((labels == 3) & (rng.random(len(rows)) < 0.4), 4 % classes, labels)
        logits[np.arange(len(rows)), named] += (4 if domain in fold.sources else 2.5) - weakness
        found = measurements.Predictions(rows["id"].to_numpy(), labels, logits)
        measurements.write_predictions(folder, Measurement(kind="predictions", **where), found)
        if domain in fold.sources:
            restyled = Measurement(
                kind="predictions", **where | {"images": images.replace(shift=RESTYLED)}
            )
            measurements.write_predictions(folder, restyled, replace(found, logits=logits / 2))

        for draw, extraction in enumerate(record.extractions):
            planted = {"drift": drift, "seed": seed, "domain": number, "sample": draw} | options
            table = synthetic_table(classes, **planted)
            for effects in (*table.nodes, *table.edges) if silent else ():
                effects[:] = 0
            what = Measurement(kind="effects", extraction=extraction, **where)
            measurements.write_table(folder, what, table)

        rows = sample_by_class(candidate_rows(catalog, fold, images), 8)
        units = tuple(rng.random((len(rows), layer.width), np.float32) for layer in table.layers)
        sample = measurements.Sample(
            rows["id"].to_numpy(),
            rows["y"].to_numpy(),
            np.zeros(len(rows), bool),
            Activations(rng.random((len(rows), 16), np.float32), units),
        )
        what = Measurement(kind="activations", extraction=record.extractions[0], **where)
        measurements.write_sample(folder, what, sample)
