"""Folders as `domain/class/image`, with wrappers above and other levels between.

1. A level whose folders are all named like splits gives the split.
2. The folders that nearly all images share are wrappers.
3. Below the domain, a folder without siblings, such as `images/`, says nothing.
4. Two levels must remain. Otherwise a pattern such as `domain/*/class` says which is which.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cas_core.data.catalog import Problem, skipped_words
from cas_core.data.files import SPLIT_WORDS, Folder, Listing, Tree, as_rows, shared
from cas_core.errors import CasError
from cas_core.settings.names import choose, normalise

_SAYS_NOTHING = re.compile(r"(train|val|test)?_?(images?|imgs?|data)?", re.IGNORECASE)


class Place(NamedTuple):
    names: Folder  # the domain and the class, if all is well
    split: str = ""


def read_folders(tree: Tree, pattern: str | None = None) -> Listing:
    sizes = {folder: len(names) for folder, names in tree.images.items()}
    if not sizes:
        raise CasError(
            f"{tree.root} holds no images, lists, manifest or parquet files."
            + skipped_words(tree.skipped())
        )
    places = places_by_pattern(sizes, pattern) if pattern else _recognise(tree, sizes)
    notes = _lost_folders(tree, {place.names[:1]: folder for folder, place in places.items()})
    if max(len(place.names) for place in places.values()) == 1:
        inner = shared(folder for folder, place in places.items() if place.names)
        domain = domain_named_after(tree.root, tree.root.joinpath(*inner))
        places = {
            folder: Place((domain, *place.names), place.split) for folder, place in places.items()
        }
    records, problems = [], tree.skipped()
    for folder, names in tree.images.items():
        paths = ["/".join((*folder, name)) for name in names]
        place = places[folder]
        if len(place.names) < 2:
            problems += [Problem(path, "It lies in no domain's class folder.") for path in paths]
        else:
            records += [(path, place.names[0], place.names[1], place.split) for path in paths]
    if not records:
        raise CasError(f"No image in {tree.root} lies as deep as --layout {pattern} says.")
    path, domain, label, _ = records[0]
    layout = f"Folders: {path} is class {label!r} in domain {domain!r}."
    return Listing(tree.root, as_rows(records), layout, tuple(problems), notes)


def find_places(sizes: Mapping[Folder, int]) -> dict[Folder, Place]:
    """For folders with their numbers of images, the names that tell them apart, and the split."""
    children = _children(sizes)
    split_levels = {
        parent
        for parent, names in children.items()
        if all(normalise(name) in SPLIT_WORDS for name in names)
    }
    bare, splits = {}, {}
    for folder in sizes:
        levels = [n for n in range(len(folder)) if folder[:n] in split_levels]
        bare[folder] = tuple(name for n, name in enumerate(folder) if n not in levels)
        splits[folder] = SPLIT_WORDS[normalise(folder[levels[-1]])] if levels else ""
    inner = _unwrapped(bare, sizes)
    children = _children(inner.values())
    return {
        folder: Place(_telling(names, children), splits[folder]) for folder, names in inner.items()
    }


def usual_depth(names: Mapping[Folder, Folder], sizes: Mapping[Folder, int]) -> int:
    depths: Counter[int] = Counter()
    for folder, size in sizes.items():
        depths[len(names[folder])] += size
    return depths.most_common(1)[0][0]


def _lost_folders(tree: Tree, examples: Mapping[Folder, Folder]) -> tuple[str, ...]:
    """Names the folders that lie beside the domains, and hold no image at all."""
    homes = {folder[: folder.index(name[0])] for name, folder in examples.items() if name}
    fruitful = {folder[:depth] for folder in tree.images for depth in range(len(folder) + 1)}
    lost = {
        parts[len(home)]: problem
        for problem in reversed(tree.skipped())
        for parts in [tuple(problem.path.split("/"))]
        for home in homes
        if len(parts) > len(home) + 1
        and parts[: len(home)] == home
        and parts[: len(home) + 1] not in fruitful
    }
    return tuple(
        f"{name}: left out, as it holds no image. {problem.path}: {problem.reason}"
        for name, problem in sorted(lost.items())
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
    """Names less their wrappers. A stray picture higher up neither counts nor keeps a name."""
    depth = usual_depth(names, sizes)
    deep = [inner for inner in names.values() if len(inner) >= min(depth, max(depth - 1, 2))]
    wrappers = shared(deep)[: max(depth - keep, 0)]
    cut = len(wrappers)
    return {
        folder: inner[cut:] if inner[:cut] == wrappers else () for folder, inner in names.items()
    }


def _telling(names: Folder, children: Mapping[Folder, set[str]]) -> Folder:
    kept = list(names[:1])
    for level in range(1, len(names)):
        is_last_hope = len(kept) == 1 and level == len(names) - 1
        if is_last_hope or len(children[names[:level]]) > 1:
            kept.append(names[level])
    return tuple(kept)


def _recognise(tree: Tree, sizes: Mapping[Folder, int]) -> dict[Folder, Place]:
    places = find_places(sizes)
    names = {folder: place.names for folder, place in places.items()}
    depth = usual_depth(names, sizes)
    if depth == 2:
        return places
    folder = next(folder for folder in sizes if len(names[folder]) == depth)
    example = "/".join((*folder, tree.images[folder][0]))
    if depth > 2:
        raise CasError(
            f"{tree.root} has {depth} levels of folders, as in {example!r}: say which is which, "
            f"with --layout domain/{'*/' * (depth - 2)}class or the like."
        )
    if depth == 1:
        return {folder: Place(place.names[:1], place.split) for folder, place in places.items()}
    raise CasError(
        f"At least two classes are needed, as class/image, but {tree.root} is only one class."
        + skipped_words(tree.skipped())
    )


def domain_named_after(home: Path, images: Path) -> str:
    """Return the name of a data set's only domain: the innermost folder that says something."""
    below = images.relative_to(home).parts if images.is_relative_to(home) else images.parts[-1:]
    telling = [name for name in below if not _SAYS_NOTHING.fullmatch(name)]
    return telling[-1] if telling else home.name or "data"


def places_by_pattern(sizes: Mapping[Folder, int], pattern: str) -> dict[Folder, Place]:
    words = pattern.replace("\\", "/").strip("/").split("/")
    roles = [choose("level", word, ("domain", "class", "split", "*", "image")) for word in words]
    roles = roles[:-1] if roles[-1] == "image" else roles
    if roles.count("domain") != 1 or roles.count("class") != 1:
        raise CasError(f"--layout {pattern} must name the domain and the class once each.")
    places = dict.fromkeys(sizes, Place(()))
    for folder, names in _unwrapped({name: name for name in sizes}, sizes, len(roles)).items():
        if len(names) >= len(roles):
            level = dict(zip(roles, names, strict=False))
            split = choose("split", level["split"], SPLIT_WORDS) if "split" in level else ""
            places[folder] = Place((level["domain"], level["class"]), SPLIT_WORDS.get(split, ""))
    return places
