"""A run's time and disk use, before it starts.

1. A worker times a few steps of each kind of model, and weighs what it would store.
2. That is multiplied by each job's steps and images. What models share is charged to the first.

What a run would cost on this machine. It adds nothing to any study.
"""

import math
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import humanize

from cas_core.data.catalog import Catalog
from cas_core.data.saved_models import checkpoint_in, shards_of
from cas_core.errors import CasError
from cas_core.runs.backbone_units import foreseen
from cas_core.runs.executors import side_by_side, threads_for
from cas_core.runs.plans import joined, run_wishes
from cas_core.runs.tasks import Job, prefix_of, unfinished
from cas_core.settings.base import Settings, key_of
from cas_core.settings.measurements import SUFFICIENCY_IMAGES, Extraction, Measurement
from cas_core.settings.models import LearnerSpec, Recipe, hub_repository
from cas_core.settings.names import DEVICE_VARIABLE
from cas_core.settings.pools import pretraining_key, pretraining_spec
from cas_core.settings.requests import AddModelRequest, DataRequest, RunRequest
from cas_core.settings.tasks import DescribeMachine, Machine, Pace, Rehearsal, Rehearse, Span
from cas_core.study.files import DamagedFile, free_bytes, size_words
from cas_core.study.folders import StudyFolder
from cas_core.study.memo import version
from cas_core.study.progress import Estimate
from cas_core.study.workspace import Workspace
from cas_core.workers import ask

Answer = TypeVar("Answer", bound=Settings)

_LONGEST_SECONDS = 100 * 365 * 86_400
_DECODE_SECONDS = 0.002
_VALIDATIONS = 6  # of a training that is given in steps
_SCREEN_PASSES = 4  # one for the units' means, one forward, and a backward one that costs two
_COPIES_IN_MEMORY = 3  # of a file while it is written
_SPEED_SETTINGS = ("preprocessing", "sites", "augment", "optimizer", "cpu_precision")


_TYPICAL = "resnet50"  # stands in for an architecture that only its checkpoint names


def for_today(
    workspace: Workspace, kind: type[Answer], ask: Callable[[], Answer], *question: Any
) -> Answer:
    """A worker's answer takes seconds, so it is kept. Not for long: the machine may be busy."""
    key = key_of(kind.__name__, version(), socket.gethostname(), str(date.today()), question)
    if stored := workspace.derived.get(key):
        return kind.model_validate_json(stored)
    if (answer := ask()) != Pace():
        workspace.derived.set(key, answer.model_dump_json().encode())
    return answer


class Forecast:
    def __init__(
        self,
        workspace: Workspace,
        study: StudyFolder,
        jobs: Sequence[Job],
        catalogs: Iterable[Catalog],
        machine: Machine,
        rehearse: Callable[[Rehearsal], Pace],
        later: Iterable[Job] = (),
        sharing: int = 1,
    ) -> None:
        self._workspace, self._machine, self._sharing = workspace, machine, sharing
        self._rehearsed = cache(
            lambda what: for_today(workspace, Pace, partial(rehearse, what), machine, what)
        )
        self._sizes = {
            catalog.fingerprints[str(domain)]: Counter(splits.value_counts().to_dict())
            for catalog in catalogs
            for domain, splits in catalog.images.groupby("domain")["split"]
        }
        warm = any(workspace.derived.folder.glob("shards/*"))
        self._warm = set(_seen_domains(study)) if warm else set()
        self._charged: set[object] = set()
        self._files: list[int] = []
        self._cache_bytes, self._timed = 0, True
        self.spans = {job.id: dict(self._stages(job, study)) for job in jobs}
        self._later = [sum(sum(span) for _, span in self._stages(job, study)) for job in later]

    def refuse_what_cannot_fit(self) -> None:
        """The cache is not counted: it gives way, which costs only time."""
        needed, free = sum(self._files), free_bytes(self._workspace.path / "studies")
        if needed > free:
            raise CasError(
                f"This run needs about {size_words(needed)}, and the disk that holds "
                f"{self._workspace.path} has {size_words(free)} free. Make room "
                "(`cas cache --clear` may help), or run fewer models or a smaller --k."
            )
        if (memory := _COPIES_IN_MEMORY * max(self._files, default=0)) > self._machine.memory:
            raise CasError(
                f"This run needs about {size_words(memory)} of memory for one effect table, and "
                f"there are {size_words(self._machine.memory)}. Use a smaller --k."
            )

    def estimate(self, workers: int) -> Estimate:
        seconds = {job: sum(map(sum, spans.values())) for job, spans in self.spans.items()}
        rounds = (each for each in (list(seconds.values()), self._later) if each)
        return Estimate(
            seconds=sum(max(sum(each) / workers, *each) for each in rounds),
            machine="CPU worker" if self._sharing > 1 else self._machine.name,
            workers=workers,
            measured=self._timed,
            study_bytes=sum(self._files),
            cache_bytes=min(self._cache_bytes, self._workspace.derived.limit),
            learners=seconds,
            afterwards=sum(self._later),
        )

    def _stages(self, job: Job, study: StudyFolder) -> Iterator[tuple[str, Span]]:
        spec, fold = job.record.spec, job.record.fold
        key = pretraining_key(spec, fold)
        if key and not study.weights_path(key).exists() and self._is_first(key):
            whole = pretraining_spec(spec.recipe, len(fold.sources))
            yield "backbone", self._training(job, whole, self._pace(job, whole, True, None))
        else:
            yield "backbone", Span()
        trains = job.untrained or any(what.kind == "projnorm" for what in job.missing)
        tables = (what.extraction for what in job.missing if what.kind == "effects")
        pace = self._pace(job, spec, trains, next(tables, None))
        if job.untrained:
            self._files.append(pace.weights)
            yield "training", self._training(job, spec, pace)
        for what in job.missing:
            yield what.key, self._measuring(job, what, pace)

    def _pace(self, job: Job, spec: LearnerSpec, trains: bool, table: Extraction | None) -> Pace:
        """Models that differ only in what costs no time share one rehearsal."""
        recipe = Recipe(**{name: getattr(spec.recipe, name) for name in _SPEED_SETTINGS})
        build = spec.build.replace(logits=())  # its weights will be random
        rehearsal = Rehearsal(
            spec=LearnerSpec(backbone=spec.backbone, build=build, ratio=spec.ratio, recipe=recipe),
            classes=len(job.record.fold.classes),
            batch=spec.recipe.batch_size * len(job.record.fold.sources) if trains else None,
            extraction=table,
            threads=threads_for(self._machine, spec.single_threaded, self._sharing),
        )
        pace = self._rehearsed(rehearsal)
        self._timed &= pace.timed
        return pace

    def _training(self, job: Job, spec: LearnerSpec, pace: Pace) -> Span:
        recipe, sources = spec.recipe, job.record.fold.fingerprints
        sizes = sum((self._sizes[each] for each in sources), Counter[str]())
        epoch = math.ceil(sizes["train"] / (recipe.batch_size * len(sources)))
        steps = recipe.steps or recipe.epochs * epoch
        cached = {"augmented": recipe.augment == "cached", "intervened": spec.intervenes}
        views = [view for view, used in cached.items() if used and pace.caching_image]
        caching = sum(
            self._caching(job, pace, source, "val", None)
            + self._caching(job, pace, source, "train", None)
            + sum(self._caching(job, pace, source, "train", x, recipe.copies) for x in views)
            for source in sources
        )
        validating = sizes["val"] * pace.predicting_image
        repeats = _VALIDATIONS - 1 if recipe.steps else recipe.epochs
        stepping = steps * pace.step * (1 + spec.intervenes)
        return Span(Span().silent + caching + validating, stepping + repeats * validating)

    def _measuring(self, job: Job, what: Measurement, pace: Pace) -> Span:
        sizes, classes = self._sizes[what.fingerprint], len(job.record.fold.classes)
        splits = list(sizes) if what.images.split == "all" else [what.images.split]
        images = sum(sizes[split] for split in splits)
        silent = Span().silent + sum(
            self._caching(job, pace, what.fingerprint, split, what.images.shift) for split in splits
        )
        if what.kind == "projnorm":
            return Span(silent + sum(self._training(job, job.record.spec, pace)))
        if what.kind == "sufficiency":
            passes = min(sizes.total(), SUFFICIENCY_IMAGES * classes) * (classes + 2)
            return Span(silent + passes * pace.predicting_image)
        if what.extraction:
            images = min(sizes.total(), what.extraction.images_per_class * classes)
            if what.kind == "screen":
                self._files.append(what.extraction.groups * classes * pace.table_image)
                return Span(silent, _SCREEN_PASSES * images * pace.predicting_image)
            self._files.append(classes * pace.table_class + images * pace.table_image)
            return Span(silent, images * pace.extracting_image)
        each = pace.features_image if what.kind == "features" else 16 + 4 * classes
        self._files.append(images * each)
        if what.kind == "predictions" and what.replace(kind="features") in job.missing:
            return Span(0)  # one pass gives both
        return Span(0, silent + images * pace.predicting_image)

    def _caching(
        self, job: Job, pace: Pace, domain: str, split: str, view: object, copies: int = 1
    ) -> float:
        """The seconds in which these images reach the cache, unless they are there already."""
        shards = job.prefix, pace.cached_image, domain, split, view
        if (job.prefix, domain) in self._warm or not self._is_first(shards):
            return 0
        images = self._sizes[domain][split] * copies
        self._cache_bytes += images * pace.cached_image
        return images * (_DECODE_SECONDS + pace.caching_image)

    def _is_first(self, shared: object) -> bool:
        first = shared not in self._charged
        self._charged.add(shared)
        return first


def _seen_domains(study: StudyFolder) -> Iterator[tuple[str, str]]:
    """The prefixes of the trained models, each with the fingerprints of the domains it has met."""
    domains = {each.key: each.fingerprints.values() for each in study.catalog_records()}
    for folder in study.learners():
        with suppress(DamagedFile):
            if folder.has_weights():
                record = folder.record()
                yield from ((prefix_of(record), each) for each in domains.get(record.catalog, ()))


def duration_words(seconds: float) -> str:
    """As exact as an estimate deserves."""
    if seconds > _LONGEST_SECONDS:  # `timedelta` would overflow
        return f"over {duration_words(_LONGEST_SECONDS)}"
    unit = "seconds" if round(seconds) < 60 else "minutes" if seconds < 86_400 else "hours"
    return humanize.precisedelta(max(1, round(seconds)), unit, format="%.0f")


def hardware_words(estimate: Estimate) -> str:
    several = estimate.workers > 1
    return f"{estimate.workers} × {estimate.machine}" if several else f"one {estimate.machine}"


def estimate_words(estimate: Estimate) -> str:
    count = len(estimate.learners)
    return (
        f"{count} model{'s' * (count != 1)} to do. Estimated time: "
        f"{duration_words(estimate.seconds)} on {hardware_words(estimate)}. "
        f"Estimated disk use: {size_words(estimate.study_bytes)} of results and "
        f"{size_words(estimate.cache_bytes)} of cache."
    )


def preview(
    workspace: Workspace, request: RunRequest | AddModelRequest, catalog: Catalog
) -> Estimate | None:
    """None when nothing is left to do. What cannot fit is refused, as the run would be."""
    study = workspace.study(workspace.spelled(request.study))
    edition = study.presets()
    if isinstance(request, RunRequest):
        wanted = run_wishes(request, edition=edition)(catalog)
        jobs, copied = unfinished(study, joined(study, wanted)), 0
    else:
        jobs, copied = _stand_ins(request, catalog), sum(map(_size, request.checkpoint))
    if not jobs:
        return None
    device = None if request.scheduler else request.device
    device = device or os.environ.get(DEVICE_VARIABLE)
    machine = for_today(workspace, Machine, partial(ask, DescribeMachine(device)), device)

    def rehearse(rehearsal: Rehearsal) -> Pace:
        return ask(Rehearse(rehearsal, machine.devices[0]))

    later, sharing = foreseen(jobs, [request]), side_by_side(machine, jobs)
    forecast = Forecast(workspace, study, jobs, [catalog], machine, rehearse, later, sharing)
    forecast.refuse_what_cannot_fit()
    estimate = forecast.estimate(sharing * len(machine.devices))
    return estimate.model_copy(update={"study_bytes": estimate.study_bytes + copied})


def _stand_ins(request: AddModelRequest, catalog: Catalog) -> list[Job]:
    """Only a worker can read a checkpoint. Measuring one costs what a fine-tuned model's does."""
    asked = request.asked()
    size = asked.usual_size(request.backbone)
    shared = {name: getattr(request, name) for name in DataRequest.model_fields} | {
        "image_size": size
    }
    alike = RunRequest.parse(
        data="",
        backbone=(request.backbone or _TYPICAL,),
        finetune=True,
        sites=asked.scheme,
        seed=tuple(range(len(request.checkpoint))),
        **shared,
    )
    return [Job(each, False, each.measurements) for each in run_wishes(alike)(catalog)]


def _size(checkpoint: str) -> int:
    if hub_repository(checkpoint):
        return 0  # a preview downloads nothing
    return sum(shard.stat().st_size for shard in shards_of(checkpoint_in(Path(checkpoint))))
