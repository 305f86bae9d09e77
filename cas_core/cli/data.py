"""`cas data check`, which shows how a data set is read, and its audit."""

from dataclasses import asdict
from typing import Any

import click
import pandas as pd

from cas_core.audit import (
    LabelAudit,
    audit_labels,
    catalogs_of,
    copies,
    copies_sentence,
    labels_sentence,
    thin_classes,
    thin_sentence,
)
from cas_core.cli.options import (
    field_options,
    given,
    json_option,
    opened,
    workspace,
    workspace_option,
)
from cas_core.cli.output import print_json, print_table
from cas_core.data.catalog import Catalog
from cas_core.display.text import counted
from cas_core.errors import CasError
from cas_core.ranking.choice import fold_to_choose_from
from cas_core.runs.plans import read_data
from cas_core.settings.requests import DATA_FLAGS, DataRequest
from cas_core.study.progress import progress_bar

_ROWS_SHOWN = 20


@click.group()
def data() -> None:
    """Look at a data set."""


@data.command(params=field_options(DataRequest, DATA_FLAGS))
@click.argument("location", metavar="DATA", required=False)
@click.option("--study", help="Check the labels by this study's models; without DATA, its data.")
@json_option
@workspace_option
def check(location: str | None, study: str | None, as_json: bool, **options: Any) -> None:
    """Decode every file, and show what is usable, thin, copied or perhaps mislabelled."""
    found = opened(study) if study else None
    if location is not None:
        request = DataRequest.parse(study=found.name if found else "", **given(options))
        with progress_bar() as show:
            scanned = read_data(workspace(), location, request, lambda stage: show(stage, 0))
        catalogs = [scanned.catalog]
    elif found and not given(options):
        catalogs = list(map(found.catalog, catalogs_of(found, fold_to_choose_from(found))))
    else:
        raise CasError("Name the data, or else a study with --study and no other choice.")
    labels = audit_labels(found, catalogs) if found else None
    if as_json:
        _print_json(catalogs, labels)
    else:
        _print_text(catalogs, labels)


def _print_json(catalogs: list[Catalog], labels: LabelAudit | None) -> None:
    def described(catalog: Catalog) -> dict[str, Any]:
        return {
            "domains": catalog.domains,
            "classes": catalog.classes,
            "counts": catalog.counts.to_dict("index"),
            "problems": [asdict(problem) for problem in catalog.problems],
            "layout": catalog.layout,
            "notes": catalog.notes,
        }

    audit = {
        "assessed": list(map(described, catalogs[1:])),
        "thin": thin_classes(catalogs),
        "copies": copies(catalogs).drop(columns="id"),
        "labels_checked": labels.checked if labels else 0,
        "doubted_labels": labels.doubted.drop(columns="id") if labels else [],
    }
    print_json(described(catalogs[0]) | audit)


def _print_text(catalogs: list[Catalog], labels: LabelAudit | None) -> None:
    for catalog in catalogs:
        print(catalog.layout)
        if catalog.classes:
            print_table(catalog.counts.T.reset_index(names="class", allow_duplicates=True))
        for line in catalog.notes:
            print(line)
        for problem in catalog.problems:
            print(f"Skipped {problem.path}: {problem.reason}")
    print(f"\nThin classes. {thin_sentence(thin_classes(catalogs)).striptags()}")
    copied = copies(catalogs)
    print(f"\nCopies. {copies_sentence(copied, catalogs).striptags()}")
    _print_first(copied[["group", "across", "exact", "domain", "label", "split", "path"]])
    if labels is None:
        print("\nLabels. With --study NAME, that study's models check them.")
    else:
        print(f"\nLabels. {labels_sentence(labels).striptags()}")
        _print_first(labels.doubted.drop(columns="id"))
        if labels.rest:
            print(f"To check more, run `{labels.rest.command()}`.")
    usable = sum(len(catalog.images) for catalog in catalogs)
    skipped = sum(len(catalog.problems) for catalog in catalogs)
    print(f"\n{counted(usable, 'usable image')}, {skipped:,} skipped.")


def _print_first(rows: pd.DataFrame) -> None:
    if len(rows):
        print_table(rows.head(_ROWS_SHOWN))
    if len(rows) > _ROWS_SHOWN:
        print(f"--json lists all {len(rows):,}.")
