"""Has the references see the images that a judgement of a domain needs.

1. Settle the two references: those that the user names, else the study's, else the defaults.
2. Download them once, with their size said first.
3. Find each image's features in the study, else in the workspace's cache, which all studies share.
   Only the rest go to a worker, a batch at a time, so a cancelled run loses next to nothing.
4. Go through ever larger samples, with a provisional answer after each, until one has settled.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cas_core.data.saved_models import (
    CONFIG,
    SIGLIP,
    SIGLIP_SIDE,
    checkpoint_in,
    reads_text,
    reference_from_hub,
)
from cas_core.errors import CasError, Undefined
from cas_core.estimates.judge import Judgement
from cas_core.estimates.references import (
    CLASS_NAMES,
    ReferenceSample,
    files_of,
    is_judged,
    judge_sample,
    name_id,
    reference_samples,
)
from cas_core.metrics import Share
from cas_core.ranking.choice import candidates
from cas_core.runs.plans import Report
from cas_core.runs.worker_pools import Worker
from cas_core.settings.backbones import hub_repository
from cas_core.settings.base import key_of
from cas_core.settings.tasks import Answer, EmbedImages, EmbedNames, WorkerRequest
from cas_core.study.files import DamagedFile, size_words
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader
from cas_core.study.references import (
    ReferenceRecord,
    choose_references,
    features_path,
    read_image_features,
    write_image_features,
)
from cas_core.workers import Tick, call, result_of

# Each with the side of the square that it sees. At half their usual area they judge as well.
DEFAULT_REFERENCES = {SIGLIP: SIGLIP_SIDE, "facebook/dinov2-small": 154}
REFERENCES_VARIABLE = "CAS_REFERENCES"
NO_REFERENCE = "none"
# A few seconds of work for each core. A GPU gets several batches, so that decoding can run ahead.
CPU_REQUEST_IMAGES, GPU_REQUEST_IMAGES = 16, 2048

Rows = dict[int, NDArray[np.float16]]  # features by image id


def references_for(study: StudyReader, typed: Sequence[str]) -> list[str]:
    """Return the hub names or folders of a study's two references, or none if there are to be none.

    One that is named alone is paired with a default, since it takes two to disagree.
    """
    if not typed and study.references:
        return [reference.source for reference in study.references]
    named = list(typed) or os.environ.get(REFERENCES_VARIABLE, "").split(",")
    named = [name.strip() for name in named if name.strip()]
    if named == [NO_REFERENCE]:
        return []
    if len(named) > len(DEFAULT_REFERENCES):
        raise CasError(f"A study has two references, and {len(named)} are named.")
    sources = [hub_repository(name) or str(Path(name).expanduser().resolve()) for name in named]
    return list(dict.fromkeys([*sources, *DEFAULT_REFERENCES]))[: len(DEFAULT_REFERENCES)]


def needs_judging(study: StudyReader, domain: str, typed: Sequence[str]) -> bool:
    """Return whether the references have yet to see some image for a domain's judgement."""
    sources = references_for(study, typed)
    try:
        learners = _one_of_each_fold(study, domain)
    except Undefined:
        return False
    are_chosen = sources == [reference.source for reference in study.references]
    is_done = are_chosen and all(is_judged(study, learner, domain) for learner in learners)
    return bool(sources) and not is_done


@dataclass
class Judging:
    """One run's work with the references."""

    study: StudyReader
    worker: Worker
    tick: Tick
    report: Callable[[str, float], None]  # gets the stage, and the share of it that is done
    say: Report  # gets the lines to keep
    foretell: Report  # gets each provisional answer
    _seen: set[int] = field(default_factory=set)  # the images of the judgement under way
    _wanted: int = 1

    def judge(self, domain: str, typed: Sequence[str], named: Sequence[str]) -> None:
        """Store the references' features of a domain, of its sources' sample and of the classes.

        Provisional answers are of the `named` models, or else of the best one.
        """
        study = self.study
        folders = dict(map(self._at_hand, references_for(study, typed)))
        for learner in _one_of_each_fold(study, domain):
            for reference, folder in folders.items():
                if reference.reads_text:
                    self._measure_names(reference, folder, learner.classes)
            models = [*map(study.learner, named)] or candidates(study, domain)
            models = [each for each in models if each.fold == learner.fold]
            *smaller, whole = reference_samples(study, learner, domain)
            self._seen, self._wanted = set(), len(whole.sources) + len(whole.ids)
            for sample in smaller:
                self._measure_sample(folders, learner, domain, sample)
                judgement = judge_sample(study, list(folders), learner, domain, sample)
                if not sample.is_provisional and judgement.is_settled:
                    break
                if models and not judgement.objection and learner.lacks_labels(domain):
                    self.foretell(_provisional_answer(models, domain, sample, judgement))
            else:
                self._measure_sample(folders, learner, domain, whole)
        choose_references(study.folder, tuple(folders))

    def _at_hand(self, source: str) -> tuple[ReferenceRecord, Path]:
        """Return a reference's record and its folder, to which it is downloaded if need be."""
        is_local = Path(source).is_absolute()
        folder = Path(source) if is_local else self._download(source)
        if not (folder / CONFIG).is_file():
            raise CasError(f"The reference {source!r} is no folder from `save_pretrained`.")
        weights = checkpoint_in(folder).resolve()  # the hub's cache names a file by its hash
        status = weights.stat()
        key = key_of(weights.name, status.st_size, status.st_mtime_ns if is_local else None)
        return ReferenceRecord(source=source, key=key, reads_text=reads_text(folder)), folder

    def _download(self, repository: str) -> Path:
        def announce(size: int) -> None:
            self.say(f"Downloading the reference {repository}, once: {size_words(size)}.")

        def advance(share: float) -> None:
            self.report(f"Downloading {repository}: {share:.0%}", share)

        return reference_from_hub(repository, announce, advance)

    def _measure_sample(
        self,
        folders: dict[ReferenceRecord, Path],
        learner: Learner,
        domain: str,
        sample: ReferenceSample,
    ) -> None:
        for source, rows in sample.sources.groupby("domain"):
            self._measure(folders, learner, str(source), rows)
        rows = files_of(self.study, learner, domain).drop_duplicates("id")
        self._measure(folders, learner, domain, rows[rows["id"].isin(sample.ids)])

    def _measure(
        self,
        folders: dict[ReferenceRecord, Path],
        learner: Learner,
        domain: str,
        rows: pd.DataFrame,
    ) -> None:
        """Store every reference's features of these rows of one domain."""
        study, ids = self.study, rows["id"].tolist()
        stored = {reference: self._stored(reference, domain) for reference in folders}
        lacking = [image for image in ids if any(image not in each for each in stored.values())]
        self._seen |= set(ids) - set(lacking)
        if not lacking:
            return
        for reference, features in stored.items():
            for image in lacking:
                if content := study.cache.get(f"reference-{reference.key}-{image}"):
                    features[image] = np.frombuffer(content, np.float16)
        unseen = [image for image in lacking if any(image not in each for each in stored.values())]
        self._seen |= set(lacking) - set(unseen)

        catalog, paths = study.catalog_of(learner, domain), rows.set_index("id")["path"]
        networks = [(path, DEFAULT_REFERENCES.get(x.source)) for x, path in folders.items()]
        size = GPU_REQUEST_IMAGES
        if self.worker.device == "cpu":
            size = CPU_REQUEST_IMAGES * self.worker.machine.threads
        for start in range(0, len(unseen), size):
            seen, wanted = len(self._seen), self._wanted
            self.report(f"The references are judging images: {seen:,} of {wanted:,}", seen / wanted)
            batch = unseen[start : start + size]
            self._seen.update(batch)
            request = EmbedImages(
                references=networks,
                root=study.image_root(catalog),
                window=catalog.window,
                paths=paths[batch].tolist(),
                device=self.worker.device,
                threads=self.worker.machine.threads,
            )
            for reference, found in zip(folders, self._ask(request), strict=True):
                for image, row in zip(batch, found, strict=True):
                    stored[reference][image] = row
                    study.cache.set(f"reference-{reference.key}-{image}", row.tobytes())
        for reference, features in stored.items():
            if domain in study.assessed:  # images that have left the folder are not kept
                present = features.keys() & set(study.catalog(catalog).images["id"])
                features = {image: features[image] for image in present}
            write_image_features(features_path(study.folder, reference, domain), features)

    def _measure_names(
        self, reference: ReferenceRecord, folder: Path, names: Sequence[str]
    ) -> None:
        stored, cache = self._stored(reference, CLASS_NAMES), self.study.cache
        if all(name_id(name) in stored for name in names):
            return
        key = f"reference-{reference.key}-{key_of(names)}"
        if not (content := cache.get(key)):
            self.report("The references are reading the classes' names", 0)
            content = self._ask(EmbedNames(folder, names)).tobytes()
            cache.set(key, content)
        rows = np.frombuffer(content, np.float16).reshape(len(names), -1)
        stored |= dict(zip(map(name_id, names), rows, strict=True))
        write_image_features(features_path(self.study.folder, reference, CLASS_NAMES), stored)

    def _stored(self, reference: ReferenceRecord, domain: str) -> Rows:
        path = features_path(self.study.folder, reference, domain)
        with suppress(FileNotFoundError, DamagedFile):
            ids, features = read_image_features(path)
            return dict(zip(ids.tolist(), features, strict=True))
        return {}

    def _ask(self, request: WorkerRequest[Answer]) -> Answer:
        return result_of(self.worker.executor.submit(call, request), self.tick)


def _one_of_each_fold(study: StudyReader, domain: str) -> list[Learner]:
    return list({learner.fold: learner for learner in candidates(study, domain)}.values())


def _provisional_answer(
    models: list[Learner], domain: str, sample: ReferenceSample, judgement: Judgement
) -> str:
    def accuracy(model: Learner) -> Share:
        first = np.unique(model.predictions(domain).ids, return_index=True)[1]
        return judgement.accuracy(model.fair_answers(domain)[first[: len(sample.ids)]])

    best = max(map(accuracy, models))
    who = "the best model" if models[1:] else "the model"
    return (
        f"On {domain}, {who} seems to be right on {best.low:.0%} to {best.high:.0%} of the "
        f"images, judging by {len(sample.ids):,} of them."
    )
