"""What the CAS paper's study would need at DomainNet's size, on paper. Nothing is run.

It counts arithmetic as a run's estimate does, and divides by a rate that you give.
"""

import argparse
import heapq
from collections import Counter
from itertools import product

from cas_core.jobs.execution.costs import Cost
from cas_core.jobs.planning.tasks import Job
from cas_core.jobs.planning.wanted import want
from cas_core.spec.dataset import Fold
from cas_core.spec.names import REGULARIZERS, Preset
from cas_core.spec.pool import extractions, learner_specs
from cas_core.spec.presets import PRESETS, extraction_for
from cas_core.spec.requests.training import RunRequest
from cas_core.store.records import LearnerRecord

DOMAINS, CLASSES, IMAGES_PER_DOMAIN, K = "abcdef", 345, 100_000, 164


def costs(preset: Preset) -> list[Cost]:
    request = RunRequest(
        data="",
        study="",
        preset=preset,
        k=K,
        backbone=("resnet50", "mixer", "vit_small", "resnet18"),
        objective=("erm", "irm", "coral", "dann"),
        regularizer=REGULARIZERS,
    )
    splits = Counter(train=IMAGES_PER_DOMAIN * 4 // 5, val=IMAGES_PER_DOMAIN // 5)
    found = []
    for spec, target in product(learner_specs(request), DOMAINS):
        sources = tuple(DOMAINS.replace(target, ""))
        fold = Fold(sources=sources, fingerprints=sources, classes=tuple(map(str, range(CLASSES))))
        record = LearnerRecord(
            origin="trained",
            spec=spec,
            fold=fold,
            target=target,
            catalog="0",
            extractions=extractions(request, extraction_for(preset, channels=False)),
        )
        wanted = want("", record, {domain: domain for domain in DOMAINS}, request)
        found.append(Cost(Job(wanted, True, wanted.measurements), dict.fromkeys(DOMAINS, splits)))
    return found


def makespan(hours: list[float], workers: int) -> float:
    """Each task in turn goes to the worker that is free first."""
    free = [0.0] * workers
    for each in hours:
        heapq.heapreplace(free, free[0] + each)
    return max(free)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gflops", type=float, required=True, help="What one worker sustains.")
    per_hour = parser.parse_args().gflops * 3600
    for preset in PRESETS:
        found = costs(preset)
        hours = [sum(work.gflop for work in c.stages().values()) / per_hour for c in found]
        effects = sum(c.stages()["effects"].gflop for c in found) / per_hour
        caches = [c.shard_bytes * IMAGES_PER_DOMAIN * len(DOMAINS) for c in found]
        print(
            f"{preset}: {len(found)} learners, {sum(hours):,.0f} worker-hours, "
            f"{effects / sum(hours):.0%} in extraction, the longest {max(hours):,.1f} h\n"
            f"  8 workers: {makespan(hours, 8):,.1f} h; 64 workers: {makespan(hours, 64):,.1f} h\n"
            f"  results: {sum(sum(c.file_bytes()) for c in found) / 1e9:,.0f} GB; "
            f"one backbone's cache: {min(caches) / 1e9:,.0f} to {max(caches) / 1e9:,.0f} GB"
        )


if __name__ == "__main__":
    main()
