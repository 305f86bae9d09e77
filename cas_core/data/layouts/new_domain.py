"""One folder or table as one domain, whose classes must be those that the models know."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from cas_core.data.catalog import UNLABELLED, Problem, skipped_words
from cas_core.data.class_map import ClassMap
from cas_core.data.layouts.folders import find_places
from cas_core.data.layouts.listing import Listing, as_rows, name_form, some
from cas_core.data.layouts.manifests import read_tables
from cas_core.data.layouts.parquet import read_parquet
from cas_core.data.layouts.recognise import (
    describing,
    read_file,
    refuse_columns,
    unlisted,
    with_the_rest,
)
from cas_core.data.layouts.tree import Tree, walk
from cas_core.errors import CasError
from cas_core.spec.dataset import DataOptions

ClassOf = Callable[[str], str | None]


def read_new_domain(
    location: Path, name: str, classes: Sequence[str], options: DataOptions, renamed: ClassMap
) -> Listing:
    """Labels come from a table that gives most images a known class, or else from folders."""
    known = {name_form(label): label for label in classes}

    def class_of(written: str) -> str | None:
        label = renamed.name(written)
        return label if label in classes else known.get(name_form(label))

    if not location.is_dir():
        return _labelled(read_file(location, options, name), name, class_of)
    tree = walk(location)
    found = describing(tree, options)
    if found.parquet and not tree.images:
        listing = read_parquet(location, found.parquet, options.columns, name)
        return with_the_rest(_labelled(listing, name, class_of), tree, found)
    if not tree.images:
        raise CasError(f"{tree.root} holds no images.{skipped_words(tree.skipped())}")
    if not found.tables:
        refuse_columns(location, options)
        return _from_folders(tree, name, class_of)
    try:
        listing = read_tables(found.tables, options, name)
        left_out = len(unlisted(listing, tree))
        if left_out > len(listing.rows) and not options.columns:
            raise CasError(f"It leaves out {left_out:,} images. To use the rest, name that file.")
        return with_the_rest(_labelled(listing, name, class_of), tree, found)
    except CasError as error:
        if options.columns:
            raise
        # The images can be assessed without it, and nobody asked for it.
        listing = _from_folders(tree, name, class_of)
        note = f"{found.tables[0].file.name} was not read. {error}"
        return replace(listing, notes=(note, *listing.notes))


def _labelled(listing: Listing, name: str, class_of: ClassOf) -> Listing:
    """A table's rows under the known classes: those of the domain `name`, if it names several."""
    rows, notes = listing.rows, []
    domains = sorted(rows["domain"].unique())
    if len(domains) > 1 and (own := rows["domain"].map(name_form) == name_form(name)).any():
        notes.append(f"Only the {own.sum():,} rows of the domain {name!r} were read.")
        rows = rows[own]
    elif len(domains) > 1:
        notes.append(f"The domains {some(domains)} were read as one. --name picks one of them.")
    written = rows["label"].unique()
    labels = rows["label"].map({label: label and class_of(label) for label in written})
    strangers = sorted(rows.loc[labels.isna(), "label"].unique())
    if labels.isna().all():
        raise CasError(
            f"The labels {some(strangers)} name none of the classes. Translate them with "
            "--class-map, or name another column with --column class=NAME."
        )
    if strangers:
        notes.append(
            f"The labels {some(strangers)} name none of the classes, so they were left out."
        )
    problems = (
        Problem(path, "Its label is no known class.") for path in rows["path"][labels.isna()]
    )
    return replace(
        listing,
        rows=rows.assign(domain=name, label=labels, split="").dropna(),
        problems=(*listing.problems, *problems),
        notes=(*listing.notes, *notes),
    )


def _from_folders(tree: Tree, name: str, class_of: ClassOf) -> Listing:
    """An image's class is the innermost folder named after one.

    Without such folders no image has a label, and so it is if more images lie loose beside them.
    """
    sizes = {folder: len(files) for folder, files in tree.images.items()}
    labels = {}
    for folder, place in find_places(sizes).items():
        # A split level may be named like a class: DomainNet has `train`.
        names = place.names if place.split and place.names else folder
        labels[folder] = [UNLABELLED, *filter(None, map(class_of, names))][-1]
    above = {folder[:n] for folder, label in labels.items() if label for n in range(len(folder))}
    filed = sum(sizes[folder] for folder, label in labels.items() if label)
    loose = sum(sizes[folder] for folder, label in labels.items() if not label and folder in above)
    labelled = filed > loose

    records, problems, notes = [], tree.skipped(), []
    for folder, files in tree.images.items():
        paths = ["/".join((*folder, file)) for file in files]
        if labelled and not labels[folder]:
            problems += [Problem(path, "It lies in no known class's folder.") for path in paths]
        else:
            records += [(path, name, labels[folder] * labelled, "") for path in paths]
    if filed and not labelled:
        notes.append(
            f"{loose:,} of the {loose + filed:,} images lie loose beside the class folders, so "
            "all count as unlabelled."
        )
    strangers = sorted({f[-1] for f, label in labels.items() if f and not label and f not in above})
    if strangers and len(labels) > 1:
        fate = "they were left out" if labelled else "the images count as unlabelled"
        notes.append(
            f"The folders {some(strangers)} name none of the classes, so {fate}. "
            "--class-map translates names."
        )
    layout = "One domain, with a folder a class." if labelled else "One domain, without labels."
    return Listing(tree.root, as_rows(records), layout, tuple(problems), tuple(notes))
