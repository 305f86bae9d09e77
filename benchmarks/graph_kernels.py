"""Times pruning and the kernels on synthetic effect tables. `--json` prints the figures as JSON.

Times are the least of a few runs by the clock. Each ratio comes from the same circuits,
and both sides must give the same matrix.
"""

import argparse
import json
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

sys.path.insert(0, str(Path(__file__).parents[1]))

from cas_core.circuits.kernels.registry import estimated_seconds, similarity
from cas_core.circuits.similarity import alignment
from cas_core.settings.measurements import KERNELS, KernelName
from cas_core.study.effects import Circuits, prune
from tests.support.circuits import (
    enumerated_stars,
    grakel_walks,
    plain_similarity,
    positive_circuits,
)
from tests.support.tables import synthetic_table

EPSILON = 1e-4
Row = tuple[str, float, str]


def seconds(work: Callable[[], object], runs: int = 1) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def two_domains(classes: int, k: int = 30, width: int = 128) -> list[Circuits]:
    tables = (synthetic_table(classes, (width,) * 3, max(k, 64), domain=d) for d in (0, 1))
    return [prune(table, k, EPSILON) for table in tables]


def every_kernel() -> Iterator[Row]:
    circuits = two_domains(7)
    for kernel in KERNELS:
        estimate = estimated_seconds(kernel, *circuits)
        runs = 200 if estimate < 0.01 else 2
        taken = seconds(partial(similarity, kernel, *circuits), runs)
        yield f"{kernel}: S at c = 7, K = 30", 1e3 * taken, "ms"
        yield f"{kernel}: its estimate over its time", estimate / taken, "×"


def larger_studies() -> Iterator[Row]:
    pool = [[synthetic_table(seed=seed, domain=d) for d in range(3)] for seed in range(48)]

    def rank() -> None:
        for tables in pool:
            for pair in combinations([prune(table, 30, EPSILON) for table in tables], 2):
                alignment(similarity("treelet", *pair))

    yield "treelet: ranking 48 models on 3 sources, with pruning", 1e3 * seconds(rank, 3), "ms"
    office = partial(similarity, "treelet", *two_domains(65))
    yield "treelet: S at c = 65, K = 30", 1e3 * seconds(office, 5), "ms"


def largest_study() -> Iterator[Row]:
    table = synthetic_table(345, (512,) * 3, 164)
    yield "pruning at c = 345, K = 164", 1e3 * seconds(partial(prune, table, 164, EPSILON), 2), "ms"
    work = partial(similarity, "treelet", *two_domains(345, 164, 512))
    yield "treelet: S at c = 345, K = 164", 1e3 * seconds(work, 2), "ms"
    tracemalloc.start()
    work()
    yield (
        "treelet: its peak memory beyond the circuits",
        tracemalloc.get_traced_memory()[1] / 1e6,
        "MB",
    )
    tracemalloc.stop()


def ratios() -> Iterator[Row]:
    def ratio(kernel: KernelName, shape_sums: Callable, circuits: list[Circuits]) -> float:
        fast = partial(similarity, kernel, *circuits)
        plain = partial(plain_similarity, shape_sums, *circuits)
        np.testing.assert_allclose(fast(), plain(), atol=1e-5)
        return seconds(plain) / seconds(fast, 100)

    yield (
        "treelet over enumeration, c = 7, K = 30",
        ratio("treelet", enumerated_stars, two_domains(7)),
        "×",
    )
    dozen = [positive_circuits(7, seed) for seed in (0, 1)]
    yield (
        "random_walk over GraKeL's, c = 7, 12 nodes",
        ratio("random_walk", grakel_walks, dozen),
        "×",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    rows = [*every_kernel(), *larger_studies(), *largest_study(), *ratios()]
    if as_json:
        print(json.dumps([dict(zip(("case", "value", "unit"), row, strict=True)) for row in rows]))
        return
    table = Table("Case", "Result")
    for case, value, unit in rows:
        table.add_row(case, f"{value:,.1f} {unit}")
    Console().print(table)


if __name__ == "__main__":
    main()
