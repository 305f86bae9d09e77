"""A study's damaged and missing files: finding them, naming them, and clearing them away.

A result that needs such a file is left out, which can change the advice, so every page, report and
command says what is lost. A file's contents are verified only when a result needs them. So ask for
the notice after computing an answer: all the damage that changed it is known by then.

A run deletes what is damaged, and then finds it missing like any other work.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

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
from cas_core.study.labels import damage_to_labels
from cas_core.study.learner import Learner
from cas_core.study.pools import learner_labels
from cas_core.study.progress import RunRecord, runs_of
from cas_core.study.reader import StudyReader
from cas_core.study.records import CatalogRecord, LearnerRecord, now
from cas_core.study.workspace import Workspace

_MOST_NAMED = 2  # of the lost files, in one line

# How each JSON file of a model is read, by its name.
_READERS: dict[str, Callable[[LearnerFolder], object]] = {
    "learner.json": LearnerFolder.record,
    "training.json": LearnerFolder.training,
    "failure.json": LearnerFolder.failure,
}
# What a file holds, by the start of its name, where that start does not say it.
_CONTENTS = {
    "learner": "settings",
    "training": "training record",
    "failure": "failure record",
    "catalog": "images",
    "effects": "circuits",
    "screen": "unit effects",
    "summary": "statistics",
}


class DamageWarning(UserWarning):
    """How a notebook gets the notice."""


class Damage(NamedTuple):
    """One file that a study should have and cannot read."""

    learner: str  # empty for the catalog of an assessed domain
    path: Path
    state: Literal["damaged", "missing"]
    what: str  # what it holds, such as "predictions on 'sketch'"


def damage_in(study: StudyReader) -> list[Damage]:
    """Return what is damaged, and what is missing although no unfinished run owes it."""
    lost: dict[Path, Measurement | None] = dict.fromkeys(study.damaged)
    if memo.unreadable:
        for view in study.views:
            lost |= {Path(x.path): what for what, x in view.files.items() if x in memo.unreadable}
    if absent := _absent(study):
        owed = _owed(study)
        for path, what, is_certain in absent:
            if is_certain or _owner(study, path) not in owed:
                lost[path] = what

    catalogs = list(study.uncatalogued.items())
    if study.unlisted:
        paths = (study.folder.catalog_path(x.name) for x in study.folder.path.glob("catalogs/*/"))
        catalogs += [("", path) for path in paths if not path.exists()]
    found = [Damage(learner, path, "missing", _contents(path)) for learner, path in catalogs]
    for path, what in lost.items():
        state: Literal["damaged", "missing"] = "damaged" if path.exists() else "missing"
        found.append(Damage(_owner(study, path), path, state, _contents(path, what)))
    return found


def damage_notice(study: StudyReader, *, local: bool = False) -> str | None:
    """Return one line on what is lost, with the commands that mend it in backticks.

    Only a `local` one may name this machine's folders.
    """
    found = damage_in(study)
    if not found:
        return None
    files = list({each.path: each for each in found}.values())  # models share a catalog
    named = "; ".join(_describe(study, each) for each in files[:_MOST_NAMED])
    if len(files) > _MOST_NAMED:
        named += f"; and {len(files) - _MOST_NAMED:,} more"
    subject, them = ("Files are", "them") if len(files) > 1 else ("A file is", "it")
    states = " or ".join(sorted({each.state for each in files}))
    remedies = sorted({_remedy(study, each.learner, local) for each in found})
    return (
        f"{subject} {states}: {named}. Results that rest on {them} are left out, which can change "
        f"the ranking and the advice. {' '.join(remedies)}"
    )


def expected(study: StudyReader, learner: Learner) -> Iterator[Measurement]:
    """Yield the measurements that a model should have, going by those that it has.

    A study may hold fewer kinds of measurement than another. But a run takes each kind on all of
    a model's sources, and circuits on all of its own domains, so a gap among them is a loss.
    Circuits that are put off are never due, since they are measured when they are needed.
    """
    own, sources = study.catalog_of(learner).domains, learner.fold.sources
    on_own = [what for what in learner.files if what.images.domain in own]
    kinds = {what.kind for what in on_own}
    has_circuits = bool(kinds & {"effects", "activations"}) and not learner.puts_off_circuits
    if learner.record.repaired:  # it starts with answers on a few domains
        own = sources
    extractions = sorted(learner.record.extractions, key=lambda each: each.k_max)
    largest = {each.effect: each for each in extractions if each.method == learner.method}
    restyled = [x for x in on_own if x.kind == "predictions" and x.images.shift == RESTYLED]
    checks = [x for x in on_own if x.kind in ("sufficiency", "screen")]
    of_every_source = restyled if learner.puts_off_circuits else checks + restyled

    for domain in dict.fromkeys([*own, *(what.images.domain for what in learner.files)]):
        images = image_set(learner.fold, domain)
        fingerprint = study.catalog_of(learner, domain).fingerprints[domain]
        predictions = Measurement(kind="predictions", images=images, fingerprint=fingerprint)
        if "features" in kinds and (domain in sources or domain in _with_features(study)):
            yield predictions.model_copy(update={"kind": "features"})
        yield predictions
        for extraction in largest.values() if has_circuits and domain in own else ():
            yield predictions.model_copy(update={"kind": "effects", "extraction": extraction})
            if "activations" in kinds:
                changes = {"kind": "activations", "extraction": learner.method}
                yield predictions.model_copy(update=changes)
        for what in of_every_source if domain in sources else ():
            here = images.model_copy(update={"shift": what.images.shift})
            yield what.model_copy(update={"images": here, "fingerprint": fingerprint})


def run_that_made(study: StudyReader, learner: str) -> RunRecord | None:
    """Return the earliest run that worked on a model, if this workspace still has it."""
    for run in reversed(runs_of(study.workspace, study.name)):
        if learner in run.record.learners and run.record.requests[0].verb != MendRequest.verb:
            return run.record
    return None


def by_hand(study: StudyReader, learner: str, local: bool) -> str:
    """Return the remedy for a model that no run can redo."""
    removing = _command(study, local, "delete", study.name, "--learner", learner)
    return f"Make that model again as you did at first, or remove it with {removing}."


@lru_cache(maxsize=4)
def _absent(study: StudyReader) -> list[tuple[Path, Measurement | None, bool]]:
    """Return each file that is not there, and whether a later one shows that it once was."""
    absent: list[tuple[Path, Measurement | None, bool]] = []
    for training in study.folder.path.glob("learners/*/training.json"):
        record = LearnerFolder(training.parent).record_path
        if not record.exists():
            absent.append((record, None, True))
    for learner in (view for view in study.views if not view.failure):
        if not learner.trained:
            if learner.files:
                absent.append((learner.folder.training_path, None, False))
            continue
        for what in dict.fromkeys(expected(study, learner)):
            if what not in learner.files:
                comes_first = what.kind == "predictions" and what.images.split == "val"
                is_certain = comes_first and bool(learner.effects)
                absent.append((learner.folder.measurement_path(what), what, is_certain))
    return absent


@lru_cache(maxsize=4)
def _with_features(study: StudyReader) -> set[str]:
    """Return the domains on which some model's features were measured."""
    return {x.images.domain for view in study.views for x in view.files if x.kind == "features"}


def _owed(study: StudyReader) -> set[str]:
    """Return the models whose latest run has not come to its end."""
    runs = reversed(runs_of(study.workspace, study.name))
    states = {name: run.state for run in runs for name in run.record.learners}
    return {name for name, state in states.items() if state != "done"}


def _owner(study: StudyReader, path: Path) -> str:
    return path.relative_to(study.folder.path / "learners").parts[0]


def _contents(path: Path, what: Measurement | None = None) -> str:
    start = path.stem.partition("-")[0]
    contents = _CONTENTS.get(start, start)
    return f"{contents} on {what.images.domain!r}" if what else contents


def _describe(study: StudyReader, damage: Damage) -> str:
    """Return what a file holds, and of which model, as the pages call it."""
    if damage.path.name == "catalog.json":
        return "the list of a data set's images"
    for fold in study.folds:
        if label := learner_labels(fold.with_repairs).get(damage.learner):
            fold_words = f" (without {fold.target})" if fold.target and study.folds[1:] else ""
            return f"the {damage.what} of {label}{fold_words}"
    return f"the {damage.what} of {damage.learner.rpartition('-')[0]}"


def _remedy(study: StudyReader, name: str, local: bool) -> str:
    if not study.can_grow:
        removing = _command(study, local, "delete", study.name, "--yes")
        return f"Run {removing}, and then {_command(study, local, 'example')}."
    if not name:
        domain = min(study.unlisted)
        again = _command(study, local, "assess", study.name, "FOLDER", "--name", domain)
        return f"Run {again} with the folder that was assessed."
    learner = next((each for each in study.learners if each.id == name), None)
    if (learner and learner.record.is_live) or not (learner or run_that_made(study, name)):
        return by_hand(study, name, local)
    return f"To redo only what is lost, run {_command(study, local, 'mend', study.name)}."


def _command(study: StudyReader, local: bool, *words: str) -> str:
    if local and study.workspace != Workspace.find():
        words = (*words, "--workspace", str(study.workspace.path))
    return f"`{shlex.join(['cas', *words])}`"


def damaged_among(study: StudyFolder, files: Iterable[Path]) -> Iterator[Path]:
    """Read these files whole, and yield the damaged ones.

    Raises `DamagedFile` for one that the study cannot be without.
    """
    study.manifest()
    study.edits()
    for catalog in study.catalog_records():
        study.catalog(catalog)
    for path in files:
        try:
            _verify(study, path)
        except DamagedFile:
            yield path


def _verify(study: StudyFolder, path: Path) -> None:
    if path.suffix == ".safetensors" and path.parent != study.thumbnails_path:  # no checksum
        verify_arrays(path)
    if path.parent.name == "measurements":
        measurement_in(path)
    elif path.match("learners/*/*") and path.name in _READERS:
        _READERS[path.name](LearnerFolder(path.parent))


def missing_measurements(folder: LearnerFolder, wanted: Iterable[Measurement]) -> list[Measurement]:
    """Return those that a model has no file for. An effect table needs its activations too."""
    missing = []
    for what in wanted:
        parts = [what]
        if what.kind == "effects" and what.extraction:
            parts.append(what.replace(kind="activations", extraction=what.extraction.method))
        if not all(folder.measurement_path(part).exists() for part in parts):
            missing.append(what)
    return missing


def mend_study(study: StudyFolder, warn: Callable[[str], None]) -> None:
    """Clear away what killed runs left, and what would keep the study from opening.

    Only the run that holds the study may call this. One of a later format is refused untouched.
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
            warn("The list of a data set's images is damaged. A run on that data writes it again.")
            path.unlink()
    for sentence in damage_to_labels(study):
        warn(sentence)


def _own_files(study: Path) -> Iterator[Path]:
    """Yield all that a study holds. A link in a stranger's would have a run write outside it."""
    for parent, folders, names in os.walk(study):
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink():
                raise CasError(f"{path} is a link, so no run may add to this study.")
            yield path


def drop_damaged(folder: LearnerFolder, warn: Callable[[str], None]) -> None:
    """Delete a model's damaged results, so that they count as missing."""
    for path in folder.damaged_files():
        warn(f"A file is damaged, and will be redone: the {_contents(path)} of {folder.id}.")
        if path == folder.diagnostics_path:  # only training writes it
            folder.weights_path.unlink(missing_ok=True)
        path.unlink()


def drop_damaged_backbones(
    study: StudyFolder, wanted: Iterable[LearnerRecord], warn: Callable[[str], None]
) -> None:
    """Delete these models' damaged `convnet`s, which the run then trains again."""
    for path in {study.weights_path(record.pretrained) for record in wanted if record.pretrained}:
        try:
            with suppress(FileNotFoundError):
                read_arrays(path)
        except DamagedFile:
            warn("A file is damaged, and will be redone: the weights of a fold's convnet.")
            path.unlink()


def has_its_backbone(study: StudyFolder, folder: LearnerFolder, record: LearnerRecord) -> bool:
    """Return whether the study has the `convnet` that a model's adapters were trained on."""
    if not record.pretrained:
        return True
    try:
        state = read_arrays(study.weights_path(record.pretrained))
        learnt = (array for name, array in state.items() if name.endswith(("weight", "bias")))
        return folder.fits(sum(float(abs(array).sum()) for array in learnt))
    except (FileNotFoundError, DamagedFile):
        return False
