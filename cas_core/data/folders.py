"""Folders as `domain/class/image` or `class/image`, with wrappers above and other levels between.

1. A level whose folders are all named like splits gives the split.
2. The folders that nearly all images share are wrappers.
3. Below the domain, a folder without siblings, such as `images/`, says nothing.
4. Two levels remain, or one in a data set of one domain. If there are more, a pattern such as
   `domain/*/class` must say which is which.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cas_core.data.catalog import LISTING_COLUMNS, Listing, Problem, with_skipped
from cas_core.data.files import Folder, Tree
from cas_core.data.names import SPLIT_WORDS, is_untagged, shared_start
from cas_core.errors import CasError
from cas_core.settings.names import choose, normalise

_LEVELS = ("domain", "class", "split", "group", "*", "image")
_SAYS_NOTHING = re.compile(r"(train|val|test)?_?(images?|imgs?|data)?", re.IGNORECASE)


class FolderMeaning(NamedTuple):
    """What a folder's path says of the images in it."""

    names: Folder  # the domain and the class, if all is well
    split: str = ""
    group: str = ""


def read_folders(tree: Tree, pattern: str | None = None) -> Listing:
    """Return the images of a tree, with the domain and class that their folders give."""
    sizes = {folder: len(names) for folder, names in tree.images.items()}
    if not sizes:
        message = f"{tree.root} holds no images, lists, manifest or parquet files."
        raise CasError(with_skipped(message, tree.skipped()))
    places = places_by_pattern(sizes, pattern) if pattern else _recognise(tree, sizes)
    notes = _imageless_folders(tree, places)
    if max(len(place.names) for place in places.values()) == 1:
        inner = shared_start(folder for folder, place in places.items() if place.names)
        domain = domain_named_after(tree.root, tree.root.joinpath(*inner))
        places = {x: place._replace(names=(domain, *place.names)) for x, place in places.items()}
    records, problems = [], tree.skipped()
    for folder, files in tree.images.items():
        paths = ["/".join((*folder, file)) for file in files]
        names, split, group = places[folder]
        if len(names) < 2:
            problems += [Problem(path, "It lies in no domain's class folder.") for path in paths]
        else:
            records += [(path, names[0], names[1], split, group) for path in paths]
    if not records:
        raise CasError(f"No image in {tree.root} lies as deep as --layout {pattern} says.")
    path, domain, label, _, _ = next((x for x in records if not is_untagged(x[2])), records[0])
    layout = f"Folders: {path} is class {label!r} in domain {domain!r}."
    rows = pd.DataFrame(records, columns=LISTING_COLUMNS, dtype=str)
    return Listing(tree.root, rows, layout, tuple(problems), notes)


def find_places(sizes: Mapping[Folder, int]) -> dict[Folder, FolderMeaning]:
    """Return the split of each folder and the names that tell it apart, given its image count."""
    above_splits = {parent for parent, names in _children(sizes).items() if _are_splits(names)}
    bare, splits = {}, {}
    for folder in sizes:
        levels = [n for n in range(len(folder)) if folder[:n] in above_splits]
        bare[folder] = tuple(name for n, name in enumerate(folder) if n not in levels)
        splits[folder] = SPLIT_WORDS.get(normalise(folder[levels[-1]]), "") if levels else ""
        if levels and not splits[folder]:
            bare[folder] = ()  # untagged images beside the splits
    inner = _unwrapped(bare, sizes)
    children = _children(inner.values())
    return {
        folder: FolderMeaning(_telling(names, children), splits[folder])
        for folder, names in inner.items()
    }


def places_by_pattern(sizes: Mapping[Folder, int], pattern: str) -> dict[Folder, FolderMeaning]:
    """Return the place of each folder by a pattern such as `class/split/domain`."""
    words = pattern.replace("\\", "/").strip("/").split("/")
    roles = [choose("level", word, _LEVELS) for word in words]
    if roles[-1] == "image":
        roles.pop()
    if roles.count("class") != 1 or roles.count("domain") > 1:
        raise CasError(f"--layout {pattern} must name the class, and any domain, once each.")
    places = dict.fromkeys(sizes, FolderMeaning(()))
    for folder, names in _unwrapped({name: name for name in sizes}, sizes, len(roles)).items():
        if len(names) >= len(roles):
            level = dict(zip(roles, names, strict=False))
            split = choose("split", level["split"], SPLIT_WORDS) if "split" in level else ""
            telling = tuple(level[role] for role in ("domain", "class") if role in level)
            places[folder] = FolderMeaning(
                telling, SPLIT_WORDS.get(split, ""), level.get("group", "")
            )
    return places


def usual_depth(names: Mapping[Folder, Folder], sizes: Mapping[Folder, int]) -> int:
    """Return the number of names that most images have."""
    depths: Counter[int] = Counter()
    for folder, size in sizes.items():
        # However many images lie loose in `test`, they do not outvote the class folders.
        if names[folder] or not folder:
            depths[len(names[folder])] += size
    return depths.most_common(1)[0][0] if depths else 0


def domain_named_after(home: Path, images: Path) -> str:
    """Return the name of a data set's only domain: the innermost folder that says something."""
    below = images.relative_to(home).parts if images.is_relative_to(home) else images.parts[-1:]
    telling = [name for name in below if not _SAYS_NOTHING.fullmatch(name)]
    if telling:
        return telling[-1]
    if home.parent.name == "snapshots":  # the hub's cache: datasets--owner--name/snapshots/commit
        return home.parent.parent.name.rpartition("--")[2]
    return home.name or "data"


def _recognise(tree: Tree, sizes: Mapping[Folder, int]) -> dict[Folder, FolderMeaning]:
    places = find_places(sizes)
    names = {folder: place.names for folder, place in places.items()}
    depth = usual_depth(names, sizes)
    inner = {name for place in places.values() for name in place.names[1:]}
    if depth == 2 and len(inner) == 1 and _SAYS_NOTHING.fullmatch(inner.pop()):
        depth = 1  # class/images/image
    if depth == 0:
        needed = "At least two classes are needed, as class/image"
        raise CasError(
            with_skipped(f"{needed}, but {tree.root} is only one class.", tree.skipped())
        )
    if depth > 2:
        folder = next(folder for folder in sizes if len(names[folder]) == depth)
        example = "/".join((*folder, tree.images[folder][0]))
        raise CasError(
            f"{tree.root} has {depth} levels of folders, as in {example!r}: say which is which, "
            f"with --layout domain/{'*/' * (depth - 2)}class or the like."
        )
    return {folder: place._replace(names=place.names[:depth]) for folder, place in places.items()}


def _are_splits(names: set[str]) -> bool:
    tagged = [normalise(name) for name in names if not is_untagged(name)]
    return bool(tagged) and all(name in SPLIT_WORDS for name in tagged)


def _imageless_folders(tree: Tree, places: Mapping[Folder, FolderMeaning]) -> tuple[str, ...]:
    """Return a note for each folder that lies beside the domains, and holds files but no image."""
    homes = {x[: x.index(place.names[0])] for x, place in places.items() if place.names}
    with_images = {folder[:depth] for folder in tree.images for depth in range(len(folder) + 1)}
    examples: dict[str, Problem] = {}
    for problem in tree.skipped():
        folder = tuple(problem.path.split("/")[:-1])
        for depth, name in enumerate(folder):
            if folder[:depth] in homes and folder[: depth + 1] not in with_images:
                examples.setdefault(name, problem)
    return tuple(
        f"{name}: left out, as it holds no image. {problem.path}: {problem.reason}"
        for name, problem in sorted(examples.items())
    )


def _children(folders: Iterable[Folder]) -> dict[Folder, set[str]]:
    children = defaultdict(set)
    for folder in folders:
        for level, name in enumerate(folder):
            children[folder[:level]].add(name)
    return children


def _unwrapped(
    names: Mapping[Folder, Folder], sizes: Mapping[Folder, int], keep: int = 0
) -> dict[Folder, Folder]:
    """Return the names less their wrappers, but at least `keep` of them.

    A stray picture higher up does not stop a folder from being a wrapper, and keeps no name.
    """
    depth = usual_depth(names, sizes)
    deep = [inner for inner in names.values() if len(inner) >= min(depth, max(depth - 1, 2))]
    wrappers = shared_start(deep)[: max(depth - keep, 0)]
    cut = len(wrappers)
    return {
        folder: inner[cut:] if inner[:cut] == wrappers else () for folder, inner in names.items()
    }


def _telling(names: Folder, children: Mapping[Folder, set[str]]) -> Folder:
    """Return the names less those without siblings. A domain's only class is kept."""
    kept = list(names[:1])
    for level in range(1, len(names)):
        is_only_class = len(kept) == 1 and level == len(names) - 1
        if is_only_class or len(children[names[:level]]) > 1:
            kept.append(names[level])
    return tuple(kept)
