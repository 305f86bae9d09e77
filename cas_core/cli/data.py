"""`cas data check`."""

from dataclasses import asdict
from typing import Any

import click

from cas_core.cli.options import field_options, given, json_option, workspace, workspace_option
from cas_core.cli.output import print_json, print_table, progress_line
from cas_core.jobs.planning.runs import read_data
from cas_core.spec.requests.data import DATA_FLAGS, DataRequest


@click.group()
def data() -> None:
    """Look at a data set."""


@data.command(params=field_options(DataRequest, DATA_FLAGS))
@click.argument("location", metavar="DATA")
@json_option
@workspace_option
def check(location: str, as_json: bool, **options: Any) -> None:
    """Decode every file, and show what is usable."""
    request = DataRequest.parse(study="", **given(options))
    with progress_line() as show:
        catalog = read_data(workspace(), location, request, lambda stage: show(stage, 0)).catalog
    if as_json:
        print_json(
            {
                "domains": catalog.domains,
                "classes": catalog.classes,
                "counts": catalog.counts.to_dict("index"),
                "problems": [asdict(problem) for problem in catalog.problems],
                "layout": catalog.layout,
                "notes": catalog.notes,
            }
        )
        return
    print(catalog.layout)
    print_table(catalog.counts.T.reset_index(names="class", allow_duplicates=True))
    for line in catalog.notes:
        print(line)
    for problem in catalog.problems:
        print(f"Skipped {problem.path}: {problem.reason}")
    print(f"{len(catalog.images):,} usable images, {len(catalog.problems):,} skipped.")
