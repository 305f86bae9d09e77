"""Lists, renames and deletes studies, or deletes some of a study's models or assessed domains.

Each change holds the study, so that no run works on it meanwhile. No image is ever touched.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cas_core.errors import CasError
from cas_core.estimates.history import history_path
from cas_core.runs.locating import domains_not_found
from cas_core.settings.names import choose, choose_by_start
from cas_core.study.files import DamagedFile, bytes_in
from cas_core.study.folders import StudyFolder, measurement_in
from cas_core.study.labels import label_paths
from cas_core.study.progress import idle, runs_of
from cas_core.study.records import Edits, LearnerRecord
from cas_core.study.references import reference_paths
from cas_core.study.workspace import Workspace, remove_whole

_COLUMNS = ["study", "learners", "trained", "domains", "bytes", "last_run", "images", "reason"]

Names = str | Sequence[str] | None  # one, several or none


def list_studies(workspace: Workspace) -> pd.DataFrame:
    """Return a row for each study. `reason` says why one cannot be opened."""
    rows = [_described(workspace, name) for name in workspace.study_names()]
    return pd.DataFrame(rows, columns=_COLUMNS)


def rename_study(workspace: Workspace, name: str, new_name: str) -> None:
    """Rename a study, with its runs and the places of its images."""
    name = workspace.existing_study(name).name
    taken = workspace.spelled(new_name)
    if new_name == name or (taken != name and workspace.study(taken).path.exists()):
        raise CasError(f"There is already a study {taken!r}.")
    # On a disk that ignores case, two spellings of one name share a lock.
    with idle(workspace, name), nullcontext() if taken == name else idle(workspace, new_name):
        old_parts, new_parts = _parts(workspace, name), _parts(workspace, new_name)
        for old, new in zip(old_parts, new_parts, strict=True):
            if taken != name:
                remove_whole(workspace, new)  # what a run left that never made its study
            with suppress(FileNotFoundError):
                old.rename(new)


def delete_study(workspace: Workspace, name: str) -> None:
    """Delete a study and its runs."""
    name = workspace.existing_study(name).name
    with idle(workspace, name):
        for part in _parts(workspace, name):
            remove_whole(workspace, part)


def _described(workspace: Workspace, name: str) -> dict[str, Any]:
    study, runs = workspace.study(name), runs_of(workspace, name)
    learners = study.learners()
    row = {
        "study": name,
        "learners": len(learners),
        "trained": sum(learner.training_path.exists() for learner in learners),
        "domains": [],
        "bytes": bytes_in(study.path),
        "last_run": runs[0].state if runs else None,
        "images": False,
    }
    try:
        study.manifest()
        latest = [record for record in study.catalog_records() if record.role == "data"][-1:]
    except CasError as error:
        return row | {"reason": str(error)}
    if latest:
        domains = list(latest[0].domains)
        found = set(domains).isdisjoint(domains_not_found(workspace, study))
        row |= {"domains": domains, "images": found}
    return row


def _parts(workspace: Workspace, name: str) -> list[Path]:
    return [workspace.study(name).path, workspace.locations_path(name), workspace.runs_path(name)]


@dataclass(frozen=True)
class StudyPart:
    """Some models or assessed domains, with the files that are deleted with them."""

    words: str
    # In an order that lets a deletion which was cut short be given again.
    paths: tuple[Path, ...]
    models: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()


def delete_part(
    workspace: Workspace, study: str, *, learner: Names = None, domain: Names = None
) -> StudyPart:
    """Delete some models or assessed domains, and return what went.

    A repaired model outlives its parent, and the domain that it has seen.
    """
    folder = workspace.existing_study(study)
    with idle(workspace, folder.name):
        part = find_part(folder, learner=learner, domain=domain)
        for path in part.paths:
            remove_whole(workspace, path)
        with suppress(DamagedFile):
            if folder.edits().unit_names.keys() & set(part.models):
                folder.edit(lambda edits: _forget_names(edits, part.models))
    return part


def _forget_names(edits: Edits, models: Sequence[str]) -> None:
    for model in models:
        edits.unit_names.pop(model, None)


def find_part(study: StudyFolder, *, learner: Names = None, domain: Names = None) -> StudyPart:
    """Return what `delete_part` would remove. Nothing is touched."""
    study.manifest()
    models, domains = _typed("model", learner), _typed("domain", domain)
    if bool(models) == bool(domains):
        raise CasError("Name either a model (--learner) or an assessed domain (--domain).")
    return _models(study, models) if models else _domains(study, domains)


def assessed_in(study: StudyFolder) -> list[str]:
    """Return the names of a study's assessed domains."""
    return sorted({each.domains[0] for each in study.catalog_records() if each.role == "assessed"})


def _typed(what: str, names: Names) -> list[str]:
    typed = [names] if isinstance(names, str) else list(names or ())
    if not all(name.strip() for name in typed):
        raise CasError(f"The {what}'s name is empty, so nothing was deleted.")
    return typed


def _models(study: StudyFolder, typed: list[str]) -> StudyPart:
    records = study.learner_records()
    names = tuple(dict.fromkeys(choose_by_start("model", name, records) for name in typed))
    going = [record for name in names if (record := records[name])]
    staying = {name: record for name, record in records.items() if name not in names}
    readable = {name: record for name, record in staying.items() if record}
    _refuse_to_strand_repairs(going, readable)
    unused = {each.backbone_key for each in going}
    unused -= {each.backbone_key for each in readable.values()}
    if len(readable) < len(staying):  # a model whose record is lost may use any backbone
        unused.clear()
    paths = [study.learner(name).path for name in names]
    paths += [study.weights_path(key) for key in unused if key]
    noun = "models" if len(names) > 1 else "model"
    return StudyPart(f"the {noun} {', '.join(names)}", tuple(paths), models=names)


def _refuse_to_strand_repairs(
    going: list[LearnerRecord], staying: dict[str, LearnerRecord]
) -> None:
    """Repaired models stand outside every pool, so alone they make no fold, and would be hidden."""
    for gone in (each for each in going if not each.repaired):
        fold = {n: x for n, x in staying.items() if (x.fold, x.target) == (gone.fold, gone.target)}
        if fold and all(each.repaired for each in fold.values()):
            raise CasError(
                "That would leave a fold with repaired models alone, which cannot be shown. "
                f"Keep another of its models, or delete these too: {', '.join(fold)}."
            )


def _domains(study: StudyFolder, typed: list[str]) -> StudyPart:
    catalogs, assessed = study.catalog_records(), assessed_in(study)
    own = {pair for c in catalogs if c.role == "data" for pair in c.fingerprints.items()}
    trained = {name for name, _ in own}
    known = dict.fromkeys([*assessed, *sorted(trained)])
    names = tuple(dict.fromkeys(choose("domain", name, known) for name in typed))
    if data := [name for name in names if name not in assessed]:
        raise CasError(
            f"{data[0]!r} is part of the study's own data. Only an assessed domain can be deleted."
        )
    only_assessed = [name for name in names if name not in trained]
    labels = [path for name in only_assessed for path in label_paths(study, name)]
    paths = [*_measurements(study, names, own), *labels]
    for name in only_assessed:
        paths += [*reference_paths(study, name), history_path(study, name)]
    # A folder that was assessed again has a catalog for each time.
    paths += [
        study.catalog_path(each.key).parent
        for each in catalogs
        if each.role == "assessed" and each.domains[0] in names
    ]
    noun = "domains" if len(names) > 1 else "domain"
    words = f"the assessed {noun} {', '.join(map(repr, names))}"
    if labels:
        words += " and the labels given there"
    return StudyPart(words, tuple(paths), domains=names)


def _measurements(
    study: StudyFolder, domains: Sequence[str], kept: set[tuple[str, str]]
) -> Iterator[Path]:
    """Yield those on these domains, unless the very same images are part of the study's data."""
    for path in (path for folder in study.learners() for path in folder.measurement_paths()):
        with suppress(DamagedFile):
            what = measurement_in(path)
            if what.images.domain in domains and (what.images.domain, what.fingerprint) not in kept:
                yield path
