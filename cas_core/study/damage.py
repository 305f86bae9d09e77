"""Reads each of a study's files whole, to tell which are damaged.

What a study lacks, and what a run mends before it adds to one.

The files that a study should have and cannot read, and what mends them.

A file's contents are verified when a result needs them. So ask after computing an answer: all the
damage that changed it is known by then.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from cas_core.data.splits import image_set
from cas_core.errors import CasError
from cas_core.settings.measurements import RESTYLED, Measurement
from cas_core.settings.requests import MendRequest
from cas_core.study import memo
from cas_core.study.files import (
    PARTIAL_SUFFIX,
    DamagedFile,
    read_arrays,
    read_record,
    verify_arrays,
)
from cas_core.study.folders import LearnerFolder, StudyFolder, measurement_in
from cas_core.study.labels import GivenLabels
from cas_core.study.learner import Learner
from cas_core.study.progress import RunFolder, RunRecord
from cas_core.study.reader import StudyReader
from cas_core.study.records import CatalogRecord, Failure, LearnerRecord, TrainingRecord, now
from cas_core.study.workspace import Workspace

_RECORDS: dict[str, type[BaseModel]] = {
    "learners/*/training.json": TrainingRecord,
    "learners/*/failure.json": Failure,
    "labels/*.json": GivenLabels,
}


_MOST_NAMED = 2


def damaged_among(study: StudyFolder, files: Iterable[Path]) -> Iterator[Path]:
    """Raises `DamagedFile` for one that the study cannot be without, and yields any other."""
    study.manifest()
    study.edits()
    for catalog in study.catalog_records():
        study.catalog(catalog)
    for path in files:
        try:
            _read(study, path)
        except DamagedFile:
            yield path


def _read(study: StudyFolder, path: Path) -> None:
    if path.suffix == ".safetensors" and path.parent != study.thumbnails_path:  # no checksum
        verify_arrays(path)
        if path.parent.name == "measurements":
            measurement_in(path)
    if path.match("learners/*/learner.json"):
        LearnerFolder(path.parent).record()
    for pattern, kind in _RECORDS.items():
        if path.relative_to(study.path).match(pattern):
            read_record(path, kind)


def missing_measurements(folder: LearnerFolder, wanted: Iterable[Measurement]) -> list[Measurement]:
    return [m for m in wanted if not all(folder.measurement_path(f).exists() for f in _files(m))]


def mend_study(study: StudyFolder, warn: Callable[[str], None]) -> None:
    """Clear away what killed runs left, and what would keep the study from opening.

    Only the run that holds the study may call this. One of a newer format is refused untouched.
    """
    files = list(_own_files(study.path))
    if study.exists():
        study.create()
    for path in files:
        if path.name.endswith(PARTIAL_SUFFIX):
            path.unlink(missing_ok=True)
    try:
        study.edits()
    except DamagedFile as damage:
        kept = damage.path.replace(damage.path.with_stem(f"edits-damaged-{now():%Y%m%d-%H%M%S}"))
        warn(f"{damage.path} is damaged. It is kept as {kept.name}, and the defaults apply.")
    for path in study.path.glob("catalogs/*/catalog.json"):
        try:
            read_record(path, CatalogRecord)
        except DamagedFile:
            warn(f"{path} is damaged. A run on the same data writes it again.")
            path.unlink()


def drop_damaged(folder: LearnerFolder, warn: Callable[[str], None]) -> None:
    """Delete a model's damaged results, so that they count as missing."""
    for path in folder.damaged_files():
        warn(f"{path} is damaged, and will be redone.")
        if path == folder.diagnostics_path:  # only training writes it
            folder.weights_path.unlink(missing_ok=True)
        path.unlink()


def drop_damaged_backbones(
    study: StudyFolder, wanted: Iterable[LearnerRecord], warn: Callable[[str], None]
) -> None:
    """The run trains such a `convnet` again. No model's own weights are touched here."""
    keys = {record.pretrained for record in wanted}
    for path in filter(Path.exists, (study.weights_path(key) for key in keys if key)):
        try:
            read_arrays(path)
        except DamagedFile:
            warn(f"{path} is damaged, and will be redone.")
            path.unlink()


def has_its_backbone(study: StudyFolder, folder: LearnerFolder, record: LearnerRecord) -> bool:
    """Adapters fit only the `convnet` that they were trained on, and a redone one may differ."""
    if not (key := record.pretrained):
        return True
    try:
        state = read_arrays(study.weights_path(key))
        learnt = (array for name, array in state.items() if name.endswith(("weight", "bias")))
        return folder.fits(sum(float(abs(array).sum()) for array in learnt))
    except (FileNotFoundError, DamagedFile):
        return False


def _files(measurement: Measurement) -> Iterator[Measurement]:
    yield measurement
    if measurement.kind == "effects" and measurement.extraction:
        yield measurement.replace(kind="activations", extraction=measurement.extraction.method)


def _own_files(study: Path) -> Iterator[Path]:
    """A link in a stranger's study would have a run write outside it."""
    for parent, folders, names in os.walk(study):
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink():
                raise CasError(f"{path} is a link, so no run may add to this study.")
            yield path


class DamageWarning(UserWarning):
    """How a notebook gets the notice."""


class Damage(NamedTuple):
    learner: str  # empty for the catalog of an assessed domain
    path: Path
    state: Literal["damaged", "missing"]


def damage_in(study: StudyReader) -> list[Damage]:
    """What is damaged, and what is missing although no unfinished run owes it."""
    views = study.views if memo.unreadable else []
    stamps = (x for view in views for x in view.files.values())
    unread = (x for x in stamps if x in memo.unreadable)
    paths = [*study.damaged, *(Path(stamp.path) for stamp in unread)]
    if absent := _absent(study):
        owed = _owed(study)
        paths += [path for path, certain in absent if certain or _owner(study, path) not in owed]
    catalogs = [*study.uncatalogued.items(), *(("", path) for path in _unlisted_catalogs(study))]
    return [Damage(name, path, "missing") for name, path in catalogs] + [
        Damage(_owner(study, path), path, "damaged" if path.exists() else "missing")
        for path in dict.fromkeys(paths)
    ]


def damage_notice(study: StudyReader, *, local: bool = False) -> str | None:
    """One line, with its commands in backticks. Only a `local` one names this machine's folders."""
    if not (found := damage_in(study)):
        return None
    files = list({each.path: each for each in found}.values())  # models share a catalog
    named = [
        f"{each.path if local else each.path.relative_to(study.folder.path)} is {each.state}"
        for each in files[:_MOST_NAMED]
    ]
    more = f" ({len(files):,} such files in all)" * (len(files) > _MOST_NAMED)
    remedies = dict.fromkeys(_remedy(study, x, local) for x in {x.learner for x in found})
    return (
        f"{' and '.join(named)}{more}. Results that rest on {'them' if files[1:] else 'it'} are "
        f"left out, which can change the ranking and the advice. {' '.join(sorted(remedies))}"
    )


def expected(study: StudyReader, learner: Learner) -> Iterator[Measurement]:
    """What a finished run has measured, by the model's record and by the files beside it."""
    planned, sources = study.catalog_of(learner).domains, learner.fold.sources
    extractions = sorted(learner.record.extractions, key=lambda each: each.k_max)
    largest = {each.effect: each for each in extractions if each.method == learner.method}
    if learner.record.repaired and not learner.effects:  # it starts with predictions alone
        planned, largest = sources, {}
    has_statistics = bool(learner.measurements("summary"))  # in place of what they come from
    checks = [x for x in learner.files if x.kind in ("sufficiency", "screen")]
    has_features = any(x.kind == "features" for x in learner.files)  # released studies have none
    for domain in dict.fromkeys([*planned, *(what.images.domain for what in learner.files)]):
        images = image_set(learner.fold, domain)
        fingerprint = study.catalog_of(learner, domain).fingerprints[domain]
        plain = Measurement(kind="predictions", images=images, fingerprint=fingerprint)
        if has_features and (domain in planned or domain in _with_features(study)):
            yield plain.model_copy(update={"kind": "features"})
        yield plain
        for extraction in largest.values() if domain in planned else ():
            yield plain.model_copy(update={"kind": "effects", "extraction": extraction})
            if not has_statistics:
                yield plain.model_copy(update={"kind": "activations", "extraction": learner.method})
        if domain in sources:
            here = {"images": images, "fingerprint": fingerprint}
            yield from (x.model_copy(update=here) for x in checks)
            if not (has_statistics or learner.record.repaired):
                yield plain.model_copy(update={"images": images.replace(shift=RESTYLED)})


def run_that_made(study: StudyReader, learner: str) -> RunRecord | None:
    runs = (run for run in _runs(study) if run.requests[0].verb != MendRequest.verb)
    return next((run for run in runs if learner in run.learners), None)


def by_hand(study: StudyReader, learner: str, local: bool) -> str:
    """The remedy for a model that no run can redo."""
    removing = _command(study, local, "delete", study.name, "--learner", learner)
    return f"Make {learner} again as you did at first, or remove it with {removing}."


@lru_cache(maxsize=4)
def _absent(study: StudyReader) -> list[tuple[Path, bool]]:
    """Each file that is not there, and whether a later one shows that it once was."""
    folders = (LearnerFolder(x.parent) for x in study.folder.path.glob("learners/*/training.json"))
    absent = [(folder.record_path, True) for folder in folders if not folder.record_path.exists()]
    for learner in (view for view in study.views if not view.failure):
        if not learner.trained:
            absent += [(learner.folder.training_path, False)] * bool(learner.files)
            continue
        for what in (each for each in expected(study, learner) if each not in learner.files):
            decides = what.kind == "predictions" and what.images.domain in learner.fold.sources
            absent.append(
                (learner.folder.measurement_path(what), decides and bool(learner.effects))
            )
    return absent


@lru_cache(maxsize=4)
def _with_features(study: StudyReader) -> set[str]:
    return {x.images.domain for view in study.views for x in view.files if x.kind == "features"}


def _unlisted_catalogs(study: StudyReader) -> list[Path]:
    folders = study.folder.path.glob("catalogs/*/") if study.unlisted else ()
    return [path for each in folders if not (path := study.folder.catalog_path(each.name)).exists()]


def _owed(study: StudyReader) -> set[str]:
    """The models whose latest run has not come to its end."""
    states = {name: run.state for run in _runs(study) for name in run.learners}
    return {name for name, state in states.items() if state != "done"}


def _runs(study: StudyReader) -> list[RunRecord]:
    """The earliest first."""
    found = []
    for path in sorted(study.workspace.runs_path(study.name).glob("*/run.json")):
        with suppress(FileNotFoundError, DamagedFile):
            found.append(RunFolder(path.parent).record())
    return found


def _remedy(study: StudyReader, name: str, local: bool) -> str:
    if not study.can_grow:
        removing = _command(study, local, "delete", study.name, "--yes")
        return f"Run {removing}, and then {_command(study, local, 'example')}."
    if not name:
        again = _command(
            study, local, "assess", study.name, "FOLDER", "--name", min(study.unlisted)
        )
        return f"Run {again} with the folder that was assessed."
    learner = next((each for each in study.learners if each.id == name), None)
    is_live = learner and learner.record.added and learner.record.added.live_sites
    if is_live or not (learner or run_that_made(study, name)):
        return by_hand(study, name, local)
    return f"To redo only what is lost, run {_command(study, local, 'mend', study.name)}."


def _command(study: StudyReader, local: bool, *words: str) -> str:
    elsewhere = local and study.workspace != Workspace.find()
    where = ["--workspace", str(study.workspace.path)] * elsewhere
    return f"`{shlex.join(['cas', *words, *where])}`"


def _owner(study: StudyReader, path: Path) -> str:
    return path.relative_to(study.folder.path / "learners").parts[0]
