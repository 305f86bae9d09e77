"""The commands that take results away: a report, a whole study, or one model."""

from pathlib import Path
from typing import Any

import click

from cas_core.cli.options import (
    Amount,
    opened,
    output_option,
    setting_options,
    workspace,
)
from cas_core.cli.output import note
from cas_core.errors import CasError
from cas_core.ranking.choice import fold_to_choose_from, model_to_take
from cas_core.runs.circuits import everywhere
from cas_core.runs.examples import install_example
from cas_core.runs.exporting import export_model as write_model
from cas_core.runs.exporting import format_of, loading_lines
from cas_core.runs.runner import with_circuits
from cas_core.settings.requests import EXAMPLES, PACS_EXAMPLE
from cas_core.study.archive import MOST_GIGABYTES, export_study, import_study
from cas_core.study.domains import default_domain, named_domain
from cas_core.study.files import size_words, write_bytes
from cas_core.study.reader import read_study

_study_argument = click.argument("name", metavar="STUDY")
_target_option = click.option(
    "--target",
    metavar="DOMAIN",
    help="Take the model from the fold that holds this domain out. Default: the overview's.",
)


@click.command()
@_study_argument
@output_option("report.html")
@click.option("--no-images", is_flag=True, help="Leave out images and attention maps.")
@click.option(
    "--domain",
    help="The held-out or assessed domain that it is about, or `none`. Default: the overview's.",
)
@_target_option
@setting_options
def report(
    name: str, output: Path, no_images: bool, domain: str | None, target: str | None, **setting: Any
) -> None:
    """Write the summary and its evidence as one HTML file that needs no network."""
    from cas_core.report.document import report_html
    from cas_core.report.summary import Summary, report_circuits

    study = opened(name)
    fold = fold_to_choose_from(study, target)
    if domain:
        about = named_domain(study, domain)
    elif target:
        about = fold.target if fold.name == fold.target else None  # not of a fold on earlier data
    else:
        about = default_domain(study)
    chosen = study.setting(**setting)
    study = with_circuits(study, *report_circuits(Summary(study, about, fold.name)))
    page = report_html(Summary(study, about, fold.name), chosen, images=not no_images)
    write_bytes(output, page.encode())
    _wrote(output)


@click.command()
@_study_argument
@output_option("study.zip")
@click.option("--no-weights", is_flag=True, help="Leave out the weights. Scores need none.")
@click.option("--thumbnails", is_flag=True, help="Add a small copy of every image.")
@click.option("--no-circuits", is_flag=True, help="Do not first measure the put-off circuits.")
def export(name: str, output: Path, no_weights: bool, thumbnails: bool, no_circuits: bool) -> None:
    """Pack a study into one zip file, for `cas import`."""
    study = read_study(workspace(), name)
    if not no_circuits:  # its reader may have neither the images nor the weights
        study = with_circuits(study, study.views, everywhere)
    for path in export_study(study, output, weights=not no_weights, thumbnails=thumbnails):
        note(f"Warning: {path} is damaged, and left out of the archive.")
    _wrote(output)


@click.command("import")
@click.argument("archive", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--study", metavar="NAME", help="Its name here. Default: the name that it had.")
@click.option(
    "--max-gb",
    type=Amount(0, min_open=True),
    default=MOST_GIGABYTES,
    show_default=True,
    help="Refuse an archive that unpacks to more.",
)
def import_(archive: Path, study: str | None, max_gb: float) -> None:
    """Add the study in a file from `cas export`. No study is ever overwritten."""
    note(f"Imported the study {import_study(workspace(), archive, study, max_gb)!r}.")


@click.command()
@click.argument("name", type=click.Choice(EXAMPLES), default=PACS_EXAMPLE)
def example(name: str) -> None:
    """Add a shipped study, by default PACS's. The dashboard adds both to an empty workspace."""
    note(f"Added the study {install_example(workspace(), name)!r}.")


@click.command("export-model")
@_study_argument
@click.argument("learner", required=False)
@output_option("model.onnx, model.pt or model.safetensors")
@_target_option
def export_model(name: str, learner: str | None, output: Path, target: str | None) -> None:
    """Write a model as ONNX, as its own state dict, or for `cas_core.load_model`.

    The output's suffix chooses, and the lines that load the file are printed. Without an id, it is
    the model that the overview shows.
    """
    format_of(output)
    study = opened(name)
    if learner and target:
        raise CasError("Name a model or a --target, not both.")
    found = study.learner(learner) if learner else model_to_take(study, target)
    written = write_model(study, found, output)
    origin = ""
    if repair := found.record.repaired:
        origin = f", which is {repair.parent} repaired for {repair.domain!r}"
    elif found.target:
        origin = f", which was trained without {found.target!r}"
    note(f"The model is {found.id}{origin}.")
    for path in written:
        _wrote(path)
    print(loading_lines(study, found, output.name), end="")


def _wrote(path: Path) -> None:
    note(f"Wrote {path} ({size_words(path.stat().st_size)}).")


COMMANDS = [report, export, import_, example, export_model]
