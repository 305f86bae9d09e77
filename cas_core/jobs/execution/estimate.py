"""A run's time and disk use, before it starts.

1. Count each job's work (`costs.py`). What learners share is charged to the first of them.
2. Turn work into seconds with the machine's rate on a matrix product.
3. Scale each stage by how far off step 2 was for the tasks that this machine has finished.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from pydantic import BaseModel

from cas_core.errors import CasError
from cas_core.jobs.execution.costs import Cost, Sizes, Work
from cas_core.jobs.planning.tasks import Job, prefix_of
from cas_core.spec.task import Machine, Outcome
from cas_core.store.files import DamagedFile, read_record, write_record
from cas_core.store.run_folder import Estimate
from cas_core.store.space import free_bytes, size_words
from cas_core.store.study_folder import StudyFolder
from cas_core.store.workspace import Workspace

_EFFICIENCY = 0.5  # of the matrix product's rate, which networks reach
_PASS_SECONDS = 0.002
_DECODE_SECONDS = 0.002
_MEMORY = 0.8  # the weight that earlier tasks keep when another ends
_COPIES_IN_MEMORY = 3  # of a file while it is written


class _Pace(BaseModel):
    measured: float = 0
    modelled: float = 0


class _Hardware(BaseModel):
    gflops: float  # as first measured, because the paces are relative to it
    paces: dict[str, _Pace] = {}


class Speeds(BaseModel):
    """What a workspace has learnt of its machines."""

    local: Machine | None = None  # where a run goes that names no device and no scheduler
    hardware: dict[str, _Hardware] = {}

    @classmethod
    def of(cls, workspace: Workspace) -> "Speeds":
        with suppress(FileNotFoundError, DamagedFile):
            return read_record(workspace.speeds_path, cls)
        return cls()

    def save(self, workspace: Workspace) -> None:
        with suppress(OSError):  # no result depends on it
            write_record(workspace.speeds_path, self)

    def on(self, machine: Machine) -> _Hardware:
        return self.hardware.setdefault(machine.name, _Hardware(gflops=machine.gflops))


class Estimator:
    def __init__(
        self, workspace: Workspace, study: StudyFolder, jobs: Sequence[Job], sizes: Sizes
    ) -> None:
        self._workspace, self._study = workspace, study
        self._costs = {job.id: Cost(job, sizes) for job in jobs}
        self.speeds = Speeds.of(workspace)

    def refuse_what_cannot_fit(self, machine: Machine | None = None) -> None:
        """The cache is not counted: it gives way, which costs only time."""
        free = free_bytes(self._study.path)
        if self._study_bytes > free:
            raise CasError(
                f"This run needs about {size_words(self._study_bytes)}, and the disk that holds "
                f"{self._workspace.path} has {size_words(free)} free. Make room "
                "(`cas cache --clear` may help), or run fewer learners or a smaller --k."
            )
        largest = max(
            (size for cost in self._costs.values() for size in cost.file_bytes()), default=0
        )
        if machine and largest * _COPIES_IN_MEMORY > machine.memory:
            raise CasError(
                f"This run needs about {size_words(largest * _COPIES_IN_MEMORY)} of memory for one "
                f"effect table, and there are {size_words(machine.memory)}. Use a smaller --k."
            )

    def estimate(self, machine: Machine, workers: int) -> Estimate:
        seconds = {each: sum(self._seconds(each, machine).values()) for each in self._costs}
        cached = sum(self._costs[each].shard_bytes * n for each, n in self._new_shards.items())
        paces = self.speeds.on(machine).paces
        return Estimate(
            seconds=max(sum(seconds.values()) / workers, *seconds.values()),
            machine=machine.name,
            workers=workers,
            measured=all(_key(c, s) in paces for c in self._costs.values() for s in c.stages()),
            study_bytes=self._study_bytes,
            cache_bytes=min(cached, self._workspace.derived.limit),
            learners=seconds,
        )

    def training_share(self, learner: str, machine: Machine) -> float:
        seconds = self._seconds(learner, machine)
        measuring = sum(seconds[what] for what in {m.kind for m in self._job(learner).missing})
        share = 1 - measuring / sum(seconds.values()) if self._job(learner).untrained else 0
        return min(max(share, 0.01), 0.99)

    def learn(self, learner: str, machine: Machine, outcome: Outcome) -> None:
        cost, hardware = self._costs[learner], self.speeds.on(machine)
        done = cost.stages() | {"shards": cost.sharding * outcome.sharded_images}
        for stage in done.keys() & outcome.seconds.keys():
            if modelled := _modelled(done[stage], hardware):
                pace = hardware.paces.setdefault(_key(cost, stage), _Pace())
                pace.measured = _MEMORY * pace.measured + outcome.seconds[stage]
                pace.modelled = _MEMORY * pace.modelled + modelled
        self.speeds.save(self._workspace)

    def _job(self, learner: str) -> Job:
        return self._costs[learner].job

    def _seconds(self, learner: str, machine: Machine) -> dict[str, float]:
        cost, hardware = self._costs[learner], self.speeds.on(machine)
        stages = cost.stages() | {"shards": cost.sharding * self._new_shards[learner]}
        if learner in self._first_of_prefix:
            stages["backbone"] = cost.pretraining()
        return {
            stage: _modelled(work, hardware) * _factor(hardware, _key(cost, stage))
            for stage, work in stages.items()
        }

    @cached_property
    def _study_bytes(self) -> int:
        return sum(sum(cost.file_bytes()) for cost in self._costs.values())

    @cached_property
    def _first_of_prefix(self) -> set[str]:
        """The first job of each prefix that no trained learner of the study has."""
        firsts = {cost.job.prefix: each for each, cost in reversed(self._costs.items())}
        return {each for prefix, each in firsts.items() if prefix not in self._known_prefixes}

    @cached_property
    def _new_shards(self) -> dict[str, int]:
        """The images that each job is the first to send to the cache."""
        has_shards = any(self._workspace.derived.folder.glob("shards/*"))
        warm = self._known_prefixes if has_shards else set()
        seen, counts = set(), {}
        for each, cost in self._costs.items():
            sets = {(cost.job.prefix, key): n for key, n in cost.shards().items() if n}
            counts[each] = sum(n for key, n in sets.items() if key not in seen)
            counts[each] *= cost.job.prefix not in warm
            seen |= set(sets)
        return counts

    @cached_property
    def _known_prefixes(self) -> set[str]:
        return set(_trained_prefixes(self._study))


def _trained_prefixes(study: StudyFolder) -> Iterator[str]:
    for folder in study.learners():
        with suppress(DamagedFile):
            if folder.has_weights():
                yield prefix_of(folder.record())


def _key(cost: Cost, stage: str) -> str:
    spec = cost.job.record.spec
    units = "adapters" if spec.ratio else "channels"
    modes = {m.extraction.mode for m in cost.job.missing if m.extraction and stage == "effects"}
    return " ".join([spec.backbone, spec.recipe.sites, units, stage, *sorted(modes)])


def _modelled(work: Work, hardware: _Hardware) -> float:
    arithmetic = work.gflop / (hardware.gflops * _EFFICIENCY)
    return arithmetic + work.passes * _PASS_SECONDS + work.decodes * _DECODE_SECONDS


def _factor(hardware: _Hardware, key: str) -> float:
    """From this stage's own tasks or, failing those, from all of the machine's."""
    paces = [hardware.paces[key]] if key in hardware.paces else list(hardware.paces.values())
    return sum(p.measured for p in paces) / sum(p.modelled for p in paces) if paces else 1


def duration_words(seconds: float) -> str:
    """As exact as an estimate deserves."""
    if seconds < 55:
        return f"{max(5, 5 * round(seconds / 5))} s"
    if seconds < 90 * 60:
        return f"{max(1, round(seconds / 60))} min"
    hours = seconds / 3600
    return f"{hours:.1f} h" if hours < 48 else f"{hours / 24:.1f} days"


def hardware_words(estimate: Estimate) -> str:
    several = estimate.workers > 1
    return f"{estimate.workers} × {estimate.machine}" if several else f"one {estimate.machine}"


def estimate_words(estimate: Estimate) -> str:
    count = len(estimate.learners)
    return (
        f"{count} learner{'s' * (count != 1)} to do. Estimated time: "
        f"{duration_words(estimate.seconds)} on {hardware_words(estimate)}. "
        f"Estimated disk use: {size_words(estimate.study_bytes)} of results and "
        f"{size_words(estimate.cache_bytes)} of cache."
    )
