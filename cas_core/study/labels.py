"""The labels that users gave, and the samples that were drawn for them.

Each domain has a journal, `labels/KEY.jsonl`, with one entry a line. Entries are only ever added,
so every change can be undone, and a damaged line costs nothing but itself. The entries of one
action of a user share a `step`.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal
from uuid import uuid4

from filelock import FileLock
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import to_json

from cas_core.settings.base import key_of
from cas_core.study.files import write_bytes
from cas_core.study.folders import StudyFolder
from cas_core.study.migrations import label_journal
from cas_core.study.workspace import Workspace


class Label(BaseModel):
    """An image's class. Its file's name and look find it again once its bytes have changed."""

    kind: Literal["label"] = "label"
    step: str = ""
    image: int
    name: str | None  # None for an image of none of the classes
    file: str = ""
    look: str = ""


class Removal(BaseModel):
    """An image's label is taken back."""

    kind: Literal["removal"] = "removal"
    step: str = ""
    image: int


class LabelSample(BaseModel):
    """Images that were drawn at random. Once all are labelled, they stand for the `population`."""

    kind: Literal["sample"] = "sample"
    step: str = ""
    population: list[int]
    images: list[int]  # one from each stratum, in the order of the strata
    weights: list[float] | None = None  # the strata's sizes; None for a simple random sample
    known: list[int] = []  # labelled before the draw, so each stands only for itself


class Undo(BaseModel):
    """The labels and removals of an earlier step no longer hold."""

    kind: Literal["undo"] = "undo"
    step: str = ""
    undone: str


Entry = Label | Removal | LabelSample | Undo
_ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])


@dataclass(frozen=True)
class Journal:
    """The entries that hold for one domain, the earliest first."""

    changes: list[Label | Removal]
    samples: list[LabelSample]
    damaged: list[Path]  # the files of which a part could not be read


def journal_path(study: StudyFolder, domain: str) -> Path:
    """Return the file of a domain's journal."""
    return study.path / "labels" / f"{key_of(domain)}.jsonl"


def label_paths(study: StudyFolder, domain: str | None = None) -> list[Path]:
    """Return the files that hold a domain's labels, or every domain's."""
    key = "*" if domain is None else key_of(domain)
    return sorted(study.path.glob(f"labels/{key}.json*"))


def read_journal(study: StudyFolder, domain: str) -> Journal:
    """Return all that can be read of a domain's journal, less what was undone."""
    entries, damaged = [], []
    for path in label_paths(study, domain):
        if path.suffix == ".json":
            migrated = label_journal(path.read_bytes(), _populations(study, domain))
            lines = [to_json(entry) for entry in migrated]
        else:
            lines = path.read_bytes().splitlines()
        for line in filter(bytes.strip, lines):
            try:
                entries.append(_ENTRY.validate_json(line))
            except ValidationError:
                damaged.append(path)
    undone = {entry.undone for entry in entries if isinstance(entry, Undo)}
    return Journal(
        changes=[x for x in entries if isinstance(x, Label | Removal) and x.step not in undone],
        samples=[x for x in entries if isinstance(x, LabelSample)],
        damaged=list(dict.fromkeys(damaged)),
    )


def damage_to_labels(study: StudyFolder) -> list[str]:
    """Return a sentence for each file of labels of which a part cannot be read."""
    domains = dict.fromkeys(name for catalog in study.catalog_records() for name in catalog.domains)
    return [
        f"The labels of {domain!r} are damaged, in labels/{path.name}. Those that can be read are "
        "kept. Give the others again."
        for domain in domains
        for path in read_journal(study, domain).damaged
    ]


def add_step(
    workspace: Workspace, study: StudyFolder, domain: str, entries: Iterable[Entry]
) -> None:
    """Add one action's entries to a domain's journal."""
    with _writing(workspace, study):
        _append(journal_path(study, domain), entries)


def undo_step(workspace: Workspace, study: StudyFolder, domain: str) -> None:
    """Take back the latest action that changed a domain's labels, if there is one."""
    with _writing(workspace, study):
        if changes := read_journal(study, domain).changes:
            _append(journal_path(study, domain), [Undo(undone=changes[-1].step)])


@contextmanager
def _writing(workspace: Workspace, study: StudyFolder) -> Iterator[None]:
    """Keep other writers waiting. A run's lock is another, so labelling goes on during a run."""
    with FileLock(workspace.path / "locks" / ".labels" / study.name):
        yield


def _append(path: Path, entries: Iterable[Entry]) -> None:
    step = uuid4().hex[:12]
    lines = path.read_bytes().splitlines() if path.exists() else []
    lines += [x.model_copy(update={"step": step}).model_dump_json().encode() for x in entries]
    write_bytes(path, b"\n".join(lines) + b"\n")


def _populations(study: StudyFolder, domain: str) -> list[list[int]]:
    """Return a domain's image ids in each of its catalogs, the earliest first."""
    tables = (study.catalog(x).images for x in study.catalog_records() if domain in x.domains)
    return [rows.loc[rows["domain"] == domain, "id"].tolist() for rows in tables]
