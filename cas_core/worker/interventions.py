"""Knock-outs and sufficiency: a model's logits with some of its units switched off."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cas_core.analysis.circuits.interventions import IMAGES_A_CLASS, Outcome
from cas_core.circuits.layers import Unit
from cas_core.data.folds import image_set, rows_of, sample_by_class
from cas_core.errors import Undefined
from cas_core.extraction.knockout import logits_without
from cas_core.spec.names import Units
from cas_core.worker.loaded import warm


def switch_off(
    workspace: Path,
    study: str,
    learner: str,
    domain: str,
    cases: Sequence[Sequence[Unit]],
    units: Units = "adapter",
) -> Outcome:
    """One pass over a sample of the domain's labelled images for each set of units."""
    loaded = warm(workspace, study, learner)
    fold = loaded.learner.fold
    rows = rows_of(loaded.catalog(domain), fold, image_set(fold, domain))
    sample = sample_by_class(rows[rows["y"] >= 0], IMAGES_A_CLASS).sort_index()
    if sample.empty:
        raise Undefined(f"{domain!r} has no labelled images to measure accuracy on.")
    feed, size = loaded.feed(rows, domain), loaded.images(domain).batch_size
    positions = sample.index.to_numpy()
    batches = (feed.take(positions[start : start + size]) for start in range(0, len(sample), size))
    network = loaded.network.with_units(units)
    logits = [[logits_without(network, batch, off) for off in cases] for batch in batches]
    return Outcome(sample["y"].to_numpy(), np.concatenate(logits, axis=1))
