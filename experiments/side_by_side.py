"""Runs an experiment's cases in worker processes, and adds each result to its table as it comes.

The table is also the record of what is done, so an experiment resumes on any machine.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

RESULTS = Path(__file__).with_name("results")
Row = dict[str, Any]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, default=1, help="processes of one thread each")
    parser.add_argument("--seconds", type=float, help="stop after so long")


def read_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, keep_default_na=False, na_values="nan")


def work_off(
    measure: Callable[[Row], Row], cases: Iterable[Row], table: Path, flags: argparse.Namespace
) -> None:
    """A case is the first columns of its row, and `measure` gives the others."""
    rows = read_table(table).to_dict("records") if table.exists() else []
    distinct = {tuple(case.items()): case for case in cases}.values()
    due = [case for case in distinct if not any(case.items() <= row.items() for row in rows)]
    if not due:
        return
    ends = flags.seconds and time.monotonic() + flags.seconds
    spawning, failures = multiprocessing.get_context("spawn"), 0
    with (
        spawning.Pool(min(flags.workers, len(due))) as pool,
        suppress(multiprocessing.TimeoutError),
    ):
        results = pool.imap_unordered(partial(_row, measure), due)
        for done in range(1, len(due) + 1):
            row = results.next(ends and max(0, ends - time.monotonic()))
            print(f"{done}/{len(due)}", *row.values(), flush=True)
            failures += "failure" in row
            if "failure" not in row:
                rows.append(row)
                pd.DataFrame(rows).to_csv(table, index=False, na_rep="nan")
    if failures:
        raise SystemExit(f"{failures} of {len(due)} cases failed.")


def _row(measure: Callable[[Row], Row], case: Row) -> Row:
    import torch

    torch.set_num_threads(1)
    try:
        found = measure(case)
    except Exception as error:  # one case's end must not cost the others their machine
        return case | {"failure": repr(error)}
    return case | {k: round(v, 4) if isinstance(v, float) else v for k, v in found.items()}
