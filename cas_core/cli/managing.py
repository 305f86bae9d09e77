"""The commands that look after studies, runs and the cache."""

import sys
import time

import click
import pandas as pd

from cas_core.cli.options import Amount, json_option, workspace
from cas_core.cli.output import note, print_json, print_table
from cas_core.display.text import counted
from cas_core.errors import CasError
from cas_core.runs.locating import locate_images
from cas_core.runs.managing import (
    delete_part,
    delete_study,
    find_part,
    list_studies,
    rename_study,
)
from cas_core.runs.runner import requests_of
from cas_core.study.files import bytes_in, size_words
from cas_core.study.progress import RunStatus, all_runs, duration_words, runs_of, status_of
from cas_core.workers import POLL_SECONDS

_STOP_SECONDS = 15  # that `cas cancel` waits for a run to end


@click.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the workspace's studies."""
    studies = list_studies(workspace())
    if as_json:
        print_json(studies)
    elif studies.empty:
        note(f"There is no study in {workspace().path} yet. Make one with `cas run` or `cas demo`.")
    else:
        shown = studies.assign(
            domains=studies["domains"].map(", ".join),
            size=studies["bytes"].map(size_words),
            images=studies["images"].map({True: "found", False: "not found"}),
        )
        print_table(
            shown[["study", "learners", "trained", "size", "last_run", "images", "domains"]]
        )
        for reason in studies["reason"].dropna():
            note(reason)


@click.command()
@click.argument("study")
@click.argument("new_name", metavar="NEW")
def rename(study: str, new_name: str) -> None:
    """Rename a study."""
    rename_study(workspace(), study, new_name)
    note(f"The study is now {new_name!r}.")


@click.command()
@click.argument("study")
@click.option("--learner", multiple=True, metavar="ID", help="Only this model. Repeatable.")
@click.option("--domain", multiple=True, help="Only this assessed domain. Repeatable.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def delete(study: str, learner: tuple[str, ...], domain: tuple[str, ...], yes: bool) -> None:
    """Delete a study and its runs, or only some models or assessed domains. Images stay."""
    folder = workspace().existing_study(study)
    part = find_part(folder, learner=learner, domain=domain) if learner or domain else None
    if part:
        what = f"{part.words} from {folder.name!r}"
    else:
        models, size = counted(len(folder.learners()), "model"), size_words(bytes_in(folder.path))
        what = f"{folder.name!r} ({models}, {size})"
    if not (yes or _confirmed(what)):
        note("Nothing was deleted.")
        return
    if part:
        delete_part(workspace(), folder.name, learner=part.models, domain=part.domains)
    else:
        delete_study(workspace(), folder.name)
    note(f"Deleted {what}.")


def _confirmed(what: str) -> bool:
    try:
        return click.confirm(f"Delete {what} for good?", err=True)
    except click.Abort:
        print(file=sys.stderr)
        raise CasError("Nothing was deleted. Add --yes to delete without being asked.") from None


@click.command()
@click.argument("study")
@click.argument("folder")
def locate(study: str, folder: str) -> None:
    """Say where a study's images lie, after they moved or when the study came from elsewhere."""
    note(f"Found the images of {', '.join(locate_images(workspace(), study, folder))}.")


@click.command()
@click.argument("study", required=False)
@json_option
def runs(study: str | None, as_json: bool) -> None:
    """Show how runs are doing, the latest first."""
    found = runs_of(workspace(), workspace().spelled(study)) if study else all_runs(workspace())
    if study and not found:
        workspace().existing_study(study)
    if as_json:
        print_json([_facts(run) for run in found])
    elif found:
        print_table(pd.DataFrame(map(_row, found)))
    else:
        note("There is no run yet.")


@click.command()
@click.argument("study")
def cancel(study: str) -> None:
    """Stop a study's runs. Finished work stays, and the same command resumes them."""
    name = workspace().spelled(study)
    folders = [run.folder for run in runs_of(workspace(), name) if run.active]
    if not folders:
        note(f"No run of {workspace().existing_study(name).name!r} is active.")
        return
    for folder in folders:
        folder.cancel()
    deadline = time.monotonic() + _STOP_SECONDS
    while any(f.record_path.exists() and status_of(f).active for f in folders):
        if time.monotonic() > deadline:
            note("It has been asked to stop, and will at its next step.")
            return
        time.sleep(POLL_SECONDS)
    note("Cancelled.")


@click.command()
@click.option("--trim", type=Amount(0, 1e6), metavar="GB", help="Shrink it to this size.")
@click.option("--clear", is_flag=True, help="Empty it.")
@json_option
def cache(trim: float | None, clear: bool, as_json: bool) -> None:
    """Show or trim the derived cache. Emptying it costs only time, even during a run."""
    derived = workspace().derived
    if clear or trim is not None:
        derived.trim(0 if clear else int((trim or 0) * 1e9))
    sizes = derived.sizes()
    total = sum(sizes.values())
    if as_json:
        print_json({"folder": str(derived.folder), "bytes": total, "limit": derived.limit} | sizes)
        return
    print(f"{derived.folder} takes {size_words(total)} of at most {size_words(derived.limit)}:")
    print(f"  {size_words(sizes['shards'])} of activations and pixels")
    print(f"  {size_words(sizes['values'])} of matrices, maps, thumbnails and checked images")


def _facts(run: RunStatus) -> dict[str, object]:
    return {
        "run": run.folder.id,
        "study": run.folder.study,
        "state": run.state,
        "started": run.record.started.isoformat(),
        "seconds": run.seconds,
        "seconds_left": run.seconds_left,
        "share": run.share,
        "stage": run.stage,
        "hardware": run.record.hardware,
        "finished": run.finished,
        "failures": run.failures,
        "message": run.record.message,
        "notes": run.record.notes,
        "commands": [request.command() for request in requests_of(run.record)],
    }


def _row(run: RunStatus) -> dict[str, object]:
    left = run.seconds_left
    return {
        "study": run.folder.study,
        "started": f"{run.record.started.astimezone():%Y-%m-%d %H:%M}",
        "state": run.state,
        "learners": f"{len(run.finished)} of {len(run.tasks)}",
        "taken": duration_words(run.seconds),
        "left": None if left is None else duration_words(left),
        "remark": run.stage if run.active else run.record.message or next(iter(run.failures), ""),
    }


COMMANDS = [list_, rename, delete, locate, runs, cancel, cache]
