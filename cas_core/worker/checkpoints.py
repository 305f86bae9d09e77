"""Checks checkpoints for a run's planner, and writes their weights as a study keeps them."""

from pathlib import Path

from cas_core.models.adopting import adopt
from cas_core.models.fitting import find_classifier
from cas_core.store.files import write_arrays
from cas_core.worker.loaded import as_arrays


def keep_backbone(source: Path, target: Path, backbone: str, image_size: int) -> None:
    adopted = adopt(source, backbone, image_size)
    write_arrays(target, as_arrays(adopted.weights), adopted.found.model_dump())


def keep_model(
    source: Path, target: Path, backbone: str, image_size: int, ignored: tuple[str, ...]
) -> None:
    """The classifier is kept as `fc`, whatever its name was."""
    adopted = adopt(source, backbone, image_size, ignored)
    classifier = find_classifier(adopted.rest, adopted.feature_width)
    weights = adopted.weights | classifier.state_dict(prefix="fc.")
    found = adopted.found.replace(outputs=classifier.out_features)
    write_arrays(target, as_arrays(weights), found.model_dump())
