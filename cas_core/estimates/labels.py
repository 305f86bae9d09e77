"""The labels that users give to a domain's images: reading, drawing and keeping them.

A label belongs to an image's content, so it holds in any domain of the study that has the image.
Once a file's metadata has changed, its name and look find it again. A sample stands only for the
images that it was drawn from.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from cas_core.data.paths import match_paths
from cas_core.data.sheets import read_columns
from cas_core.display.text import counted
from cas_core.errors import CasError
from cas_core.estimates.references import files_of, judged_ids
from cas_core.estimates.sampling import draw_strata
from cas_core.metrics import Matrix
from cas_core.settings.names import choose, normalise
from cas_core.study.labels import (
    Entry,
    Label,
    LabelSample,
    Removal,
    add_step,
    damage_to_labels,
    label_paths,
    read_journal,
)
from cas_core.study.learner import Learner
from cas_core.study.memo import cached
from cas_core.study.reader import StudyReader

USUAL_SAMPLE = 30  # labels, which measure an accuracy to about seven points
UNKNOWN = "unknown"  # in a file, the class of an image that is of none of the model's
FEWEST_RANDOM = 20  # in a simple random sample. Fewer say less than the estimate does
_LEAST_COVERED = 0.95  # of a domain's images, for a sample that was drawn before it grew


@dataclass(frozen=True, eq=False)
class GivenLabels:
    """What users have said of one domain's images, as it holds for the images of today."""

    names: dict[int, str | None] = field(default_factory=dict)  # by id; None for no class
    samples: list[LabelSample] = field(default_factory=list)  # that are labelled and still stand
    pending: list[int] = field(default_factory=list)  # what the latest sample still lacks
    warnings: list[str] = field(default_factory=list)


class KeptLabels(NamedTuple):
    """What a file of labels did."""

    labels: int
    replaced: list[str]  # a line for each label that it changed


@cached()
def given_labels(study: StudyReader, learner: Learner, domain: str) -> GivenLabels:
    """Return the labels and samples of a domain's images, the earliest first."""
    if not label_paths(study.folder):
        return GivenLabels()
    files = _described(study, learner, domain)
    domains = dict.fromkeys(name for catalog in study.catalogs for name in catalog.domains)
    own = read_journal(study.folder, domain)
    journals = [read_journal(study.folder, name) for name in domains if name != domain] + [own]

    by_look = {(x.file, x.look): x.Index for x in files.itertuples() if x.look}
    names: dict[int, str | None] = {}
    moved: dict[int, int] = {}  # from the id that a label has to its image's id today
    lost = set()
    for journal in journals:
        for entry in journal.changes:
            if isinstance(entry, Label) and entry.image not in files.index:
                moved[entry.image] = by_look.get((entry.file, entry.look), entry.image)
            image = moved.get(entry.image, entry.image)
            names.pop(image, None)
            lost.discard(image)
            if isinstance(entry, Label) and image in files.index:
                names[image] = entry.name
            elif isinstance(entry, Label) and journal is own:
                lost.add(image)

    drawn = [sample for journal in journals for sample in journal.samples]
    standing = [x for x in drawn if files.index.isin(x.population).mean() >= _LEAST_COVERED]
    lacking = [[i for i in x.images if i in files.index and i not in names] for x in standing]
    warnings = damage_to_labels(study.folder) if own.damaged else []
    if lost:
        warnings.append(
            f"{counted(len(lost), 'label')} cannot be used: the image has changed, or is no longer "
            f"in {domain!r}."
        )
    if own.samples and not standing:
        warnings.append(
            f"The labelled sample no longer measures {domain!r}, since many of its images are new. "
            "Draw another."
        )
    return GivenLabels(
        names=names,
        samples=[sample for sample, left in zip(standing, lacking, strict=True) if not left],
        pending=lacking[-1] if lacking else [],
        warnings=warnings,
    )


def label_table(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    """Return the `path` and `class` of each labelled image, by id, the latest first."""
    names = given_labels(study, learner, domain).names
    ids = list(reversed(names))
    classes = [UNKNOWN if names[image] is None else names[image] for image in ids]
    return _described(study, learner, domain).loc[ids, ["path"]].assign(**{"class": classes})


def draw_sample(
    study: StudyReader, learner: Learner, domain: str, count: int, doubt: Matrix
) -> pd.Series:
    """Draw a stratified sample to label, record it, and return its images' paths by id.

    `doubt` has an entry for each of the model's predictions. The same call draws the same images
    until one of them is labelled.
    """
    given, ids = given_labels(study, learner, domain), learner.predictions(domain).ids
    judged = judged_ids(study, learner, domain)  # so that the labels can teach the references too
    is_known = np.isin(judged, list(given.names))
    open_ids = judged[~is_known]
    if not len(open_ids):
        raise CasError(f"Every image of {domain!r} that could be drawn is labelled already.")
    distinct, first = np.unique(ids, return_index=True)
    doubts = doubt[first[distinct.searchsorted(open_ids)]]
    drawn, sizes = draw_strata(doubts, count, np.random.default_rng(open_ids))
    sample = LabelSample(
        population=distinct.tolist(),
        images=open_ids[drawn].tolist(),
        weights=sizes.tolist(),
        known=judged[is_known].tolist(),
    )
    if sample.images != given.pending:
        add_step(study.workspace, study.folder, domain, [sample])
    # By id, since the strata's order would tell the labeller which answers are in doubt.
    return _described(study, learner, domain).loc[sorted(sample.images), "path"]


def give_label(
    study: StudyReader, learner: Learner, domain: str, image: int, name: str | None
) -> None:
    """Keep one image's label. With no name, the image is of none of the classes."""
    add_step(study.workspace, study.folder, domain, _entries(study, learner, domain, {image: name}))


def remove_label(study: StudyReader, domain: str, image: int) -> None:
    """Take one image's label back."""
    add_step(study.workspace, study.folder, domain, [Removal(image=image)])


def keep_label_file(
    study: StudyReader, learner: Learner, domain: str, file: Path, random: bool = False
) -> KeptLabels:
    """Keep the labels of a table with the columns `path` and `class`, or none if a row is wrong.

    With `random`, its images are a simple random sample of the domain.
    """
    names = _read_label_file(study, learner, domain, file)
    given, files = given_labels(study, learner, domain), _described(study, learner, domain)
    replaced = [
        f"{files.loc[image, 'path']} was {given.names[image] or UNKNOWN!r}, "
        f"and is now {name or UNKNOWN!r}."
        for image, name in names.items()
        if given.names.get(image, name) != name
    ]
    new = {image: name for image, name in names.items() if given.names.get(image, "") != name}
    entries = _entries(study, learner, domain, new)
    if random:
        earlier = [image for x in given.samples if x.weights is None for image in x.images]
        images = list(dict.fromkeys([*earlier, *names]))
        entries.append(LabelSample(population=files.index.tolist(), images=images))
    if entries:
        add_step(study.workspace, study.folder, domain, entries)
    return KeptLabels(len(names), replaced)


def _read_label_file(
    study: StudyReader, learner: Learner, domain: str, file: Path
) -> dict[int, str | None]:
    rows = read_columns(file, "path", "class")
    rows = rows.loc[rows["class"] != "", ["path", "class"]]
    if rows.empty:
        raise CasError(f"{file.name} gives no image a class.")
    ids = files_of(study, learner, domain).set_index("path")["id"].to_dict()
    matches = match_paths(rows["path"], ids)
    names: dict[int, str | None] = {}
    for line, path, typed in rows.itertuples():
        images = {ids[each] for each in matches[path]}
        try:
            if not images:
                raise CasError(f"{domain!r} has no image {path!r}.")
            if len(images) > 1:
                raise CasError(f"{len(images)} images are called {path!r}. Add their folders.")
            image, name = images.pop(), _class_named(typed, learner.classes)
            if names.setdefault(image, name) != name:
                other = names[image] or UNKNOWN
                raise CasError(f"{path!r}, or a copy of it, is also labelled {other!r}.")
        except CasError as error:
            raise CasError(f"{file.name}, line {line}: {error}") from error
    return names


def _class_named(typed: str, classes: tuple[str, ...]) -> str | None:
    if normalise(typed) != UNKNOWN:
        return choose("class", typed, classes)
    with suppress(CasError):
        return choose("class", typed, classes)
    return None


def _entries(
    study: StudyReader, learner: Learner, domain: str, names: Mapping[int, str | None]
) -> list[Entry]:
    files = _described(study, learner, domain)
    return [
        Label(image=image, name=name, file=files.loc[image, "file"], look=files.loc[image, "look"])
        for image, name in names.items()
    ]


@cached()
def _described(study: StudyReader, learner: Learner, domain: str) -> pd.DataFrame:
    """Return the `path`, the `file`'s name and the `look` of each distinct image, by id."""
    paths = files_of(study, learner, domain).drop_duplicates("id").set_index("id")["path"]
    looks = study.catalog(study.catalog_of(learner, domain)).looks
    names = paths.map(lambda path: PurePosixPath(path).name)
    return pd.DataFrame(
        {"path": paths, "file": names, "look": looks.reindex(paths.index).fillna("")}
    )
