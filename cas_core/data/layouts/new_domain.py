"""One folder as one domain, whose classes must be those that the learners know."""

from collections.abc import Sequence

from cas_core.data.catalog import UNLABELLED, Problem
from cas_core.data.layouts.folders import find_places
from cas_core.data.layouts.listing import Listing, as_rows, name_form, some
from cas_core.data.layouts.tree import Tree
from cas_core.errors import CasError


def read_new_domain(tree: Tree, name: str, classes: Sequence[str]) -> Listing:
    """An image's class is the innermost folder named after one. With no such folder, none has."""
    if not tree.images:
        raise CasError(f"{tree.root} holds no images.")
    known = {name_form(label): label for label in classes}
    places = find_places({folder: len(files) for folder, files in tree.images.items()})
    labels = {}
    for folder, place in places.items():
        # A split level may be named like a class: DomainNet has `train`.
        names = place.names if place.split and place.names else folder
        matches = (inner if inner in classes else known.get(name_form(inner)) for inner in names)
        labels[folder] = [UNLABELLED, *filter(None, matches)][-1]
    labelled = any(labels.values())

    records, problems = [], list(tree.problems)
    for folder, files in tree.images.items():
        paths = ["/".join((*folder, file)) for file in files]
        if labelled and not labels[folder]:
            problems += [Problem(path, "It lies in no known class's folder.") for path in paths]
        else:
            records += [(path, name, labels[folder], "") for path in paths]
    notes: tuple[str, ...] = ()
    strangers = sorted({folder[-1] for folder, label in labels.items() if folder and not label})
    if strangers and len(labels) > 1:
        fate = "they were left out" if labelled else "the images count as unlabelled"
        notes = (f"The folders {some(strangers)} name none of the classes, so {fate}.",)
    layout = "One domain, with a folder a class." if labelled else "One domain, without labels."
    return Listing(tree.root, as_rows(records), layout, tuple(problems), notes)
