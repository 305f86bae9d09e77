"""The CAS paper's two PACS tables, and the likely causes of the gap to them.

    python -m experiments.pacs PACS_FOLDER            # three backbones at `quick`, for a laptop
    python -m experiments.pacs PACS_FOLDER --paper    # the authors' pool on every image, for GPUs

It resumes where it stopped. `--only STEP` runs some steps; with no folder it only prints.
"""

import argparse

from cas_core.runs.runner import Runner, new_run
from cas_core.settings.requests import Request
from cas_core.study.workspace import Workspace
from experiments import pacs_runs
from experiments.pacs_tables import tables


def carry_out(workspace: Workspace, requests: list[Request], scheduler: str | None) -> None:
    requests = [request.replace(scheduler=scheduler) for request in requests]
    print(*(request.command() for request in requests), sep="\n", flush=True)
    status = Runner(workspace, new_run(workspace, requests), say=print).run(queue=True)
    if status.failures:
        raise SystemExit(f"Some models failed: {status.failures}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--paper", action="store_true")
    parser.add_argument("--only", action="append", choices=pacs_runs.steps(pacs_runs.laptop("")))
    parser.add_argument("--scheduler", help="a Dask scheduler, as for `cas run`")
    given = parser.parse_args()
    base = (pacs_runs.paper if given.paper else pacs_runs.laptop)(given.data or "")
    if given.data:
        steps = pacs_runs.steps(base)
        for requests in filter(None, map(steps.get, given.only or steps)):
            carry_out(Workspace.find(), requests, given.scheduler)
    for title, table in tables(Workspace.find(), base.study):
        print(f"\n{title}\n{table.round(2).to_string()}")
