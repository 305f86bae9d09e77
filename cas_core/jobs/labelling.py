"""Keeps the labels that users give to a domain's images, one by one or in a file."""

from cas_core.store.given_labels import GivenLabel, change_labels
from cas_core.study.reader import StudyReader


def give_label(
    study: StudyReader, domain: str, image: int, name: str | None, random: bool = False
) -> None:
    """With no name, the label is taken back. `random` is for images from `random_sample`."""
    change_labels(
        study.folder, domain, {int(image): GivenLabel(name=name, random=random) if name else None}
    )
