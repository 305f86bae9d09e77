"""Deleting some of a study's models, or some of its assessed domains. The study itself stays."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cas_core.errors import CasError
from cas_core.jobs.execution.status import idle
from cas_core.spec.names import choose, choose_by_start
from cas_core.spec.pool import backbone_key
from cas_core.store.files import DamagedFile
from cas_core.store.given_labels import labels_path
from cas_core.store.learner_folder import measurement_in
from cas_core.store.records import LearnerRecord
from cas_core.store.scratch import remove_whole
from cas_core.store.study_folder import StudyFolder
from cas_core.store.workspace import Workspace

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Part:
    words: str
    # In an order that lets a deletion which was cut short be given again.
    paths: tuple[Path, ...]
    models: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()


def delete_part(
    workspace: Workspace, study: str, *, learner: Names = None, domain: Names = None
) -> Part:
    """Gives what went. A repaired model outlives its parent, and the domain that it has seen."""
    folder = workspace.existing_study(study)
    with idle(workspace, folder.name):
        part = find_part(folder, learner=learner, domain=domain)
        for path in part.paths:
            remove_whole(workspace, path)
        with suppress(DamagedFile):
            if named := folder.edits().unit_names.keys() & set(part.models):
                folder.edit(lambda edits: [edits.unit_names.pop(name) for name in named])
    return part


def find_part(study: StudyFolder, *, learner: Names = None, domain: Names = None) -> Part:
    """What `delete_part` would remove. Nothing is touched."""
    study.manifest()
    models, domains = _typed("model", learner), _typed("domain", domain)
    if bool(models) == bool(domains):
        raise CasError("Name either a model (--learner) or an assessed domain (--domain).")
    return _models(study, models) if models else _domains(study, domains)


def models_in(study: StudyFolder) -> dict[str, LearnerRecord | None]:
    """Also those whose record is lost, which can be deleted and nothing else."""
    records: dict[str, LearnerRecord | None] = {}
    for path in sorted(study.path.glob("learners/*/")):
        records[path.name] = None
        with suppress(FileNotFoundError, DamagedFile):
            records[path.name] = study.learner(path.name).record()
    return records


def assessed_in(study: StudyFolder) -> list[str]:
    return sorted({each.domains[0] for each in study.catalog_records() if each.role == "assessed"})


def _typed(what: str, names: Names) -> list[str]:
    typed = [names] if isinstance(names, str) else list(names or ())
    if not all(name.strip() for name in typed):
        raise CasError(f"The {what}'s name is empty, so nothing was deleted.")
    return typed


def _models(study: StudyFolder, typed: list[str]) -> Part:
    records = models_in(study)
    names = tuple(dict.fromkeys(choose_by_start("model", name, records) for name in typed))
    going = [record for name in names if (record := records[name])]
    staying = {name: record for name, record in records.items() if name not in names}
    readable = {name: record for name, record in staying.items() if record}
    _refuse_to_strand_repairs(going, readable)
    unused = {backbone_key(each.spec, each.fold) for each in going}
    unused -= {backbone_key(each.spec, each.fold) for each in readable.values()}
    if len(readable) < len(staying):  # a model whose record is lost may use any backbone
        unused.clear()
    paths = [study.learner(name).path for name in names]
    paths += [study.weights_path(key) for key in unused if key]
    return Part(f"the model{'s' * (len(names) > 1)} {', '.join(names)}", tuple(paths), models=names)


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


def _domains(study: StudyFolder, typed: list[str]) -> Part:
    catalogs, assessed = study.catalog_records(), assessed_in(study)
    own = {pair for c in catalogs if c.role == "data" for pair in c.fingerprints.items()}
    trained = {name for name, _ in own}
    known = dict.fromkeys([*assessed, *sorted(trained)])
    names = tuple(dict.fromkeys(choose("domain", name, known) for name in typed))
    if data := [name for name in names if name not in assessed]:
        raise CasError(
            f"{data[0]!r} is part of the study's own data. Only an assessed domain can be deleted."
        )
    labels = [labels_path(study, name) for name in names if name not in trained]
    paths = [*_measurements(study, names, own), *labels]
    # A folder that was assessed again has a catalog for each time.
    paths += [
        study.catalog_path(each.key).parent
        for each in catalogs
        if each.role == "assessed" and each.domains[0] in names
    ]
    words = f"the assessed domain{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"
    given = " and the labels given there" * any(path.exists() for path in labels)
    return Part(words + given, tuple(paths), domains=names)


def _measurements(
    study: StudyFolder, domains: Sequence[str], kept: set[tuple[str, str]]
) -> Iterator[Path]:
    """On these domains, unless a later run made the very same images part of the study's data."""
    for path in (path for folder in study.learners() for path in folder.measurement_paths()):
        with suppress(DamagedFile):
            what = measurement_in(path)
            if what.images.domain in domains and (what.images.domain, what.fingerprint) not in kept:
                yield path
