"""What no weight shows of an added model: its classes, its domains and its preprocessing.

A flag overrides what the trainer saved, and that overrides the usual setting of the model's
library. Each result comes with its basis, which the command prints.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cas_core.data.classes import read_classes, typed_classes
from cas_core.data.names import name_form
from cas_core.errors import CasError
from cas_core.settings.added import CheckpointFacts, is_on_byte_scale
from cas_core.settings.models import Preprocessing
from cas_core.settings.names import choose, normalise
from cas_core.settings.requests import AddingRequest

Colours = tuple[float, ...]

_NAME_THEM = "Name the outputs with --class-order or --class-list."
_MOST_CLASSES_LISTED = 12
_USUAL_CROP_SHARE = 224 / 256  # ImageNet's evaluation, which most scripts copy


class OutputOrder(NamedTuple):
    """The class of each of a model's outputs, and how that is known."""

    names: Sequence[str]
    basis: str


class TrainingDomains(NamedTuple):
    """The domains that a model trained on, the one that it is for, and how that is known."""

    sources: list[str]
    target: str | None  # any further domain is measured all the same
    basis: str


def outputs_meant(
    request: AddingRequest, found: CheckpointFacts, classes: Sequence[str], folder: Path | None
) -> OutputOrder:
    """Return the order of the outputs. `classes` are the images', and `folder` the checkpoint's."""
    count = found.outputs
    if request.class_order:
        outputs = OutputOrder(typed_classes(request.class_order), "as typed")
    elif request.class_list:
        file = Path(request.class_list).expanduser()
        outputs = OutputOrder(read_classes(file, classes, count), f"from {file.name}")
    elif found.class_list and folder:
        file = folder / found.class_list
        if not file.is_file():
            raise CasError(
                f"It was trained with the class map {file.name}. Give that as --class-list."
            )
        outputs = OutputOrder(read_classes(file, classes, count), f"from {file.name}")
    elif len(found.classes) == count:
        outputs = OutputOrder(_as_the_images_name(found, classes), _basis(found, "classes"))
    elif len(classes) != count:
        raise CasError(
            f"It has {count} outputs, and the images have {len(classes)} classes. {_NAME_THEM}"
        )
    elif found.natural_order:
        outputs = OutputOrder(sorted(classes, key=_as_timm_sorts), "as timm sorts folders")
    else:
        outputs = OutputOrder(classes, "assumed alphabetical, as in ImageFolder; see --class-order")
    if len(outputs.names) != count:
        raise CasError(f"It has {count} outputs, and the class order names {len(outputs.names)}.")
    return outputs


def domains_meant(
    request: AddingRequest, found: CheckpointFacts, domains: Sequence[str]
) -> TrainingDomains:
    """Return the model's sources and target. If nothing says otherwise, all are sources."""
    target = choose("domain", request.target, domains) if request.target else None
    basis = "as typed"
    if any(normalise(name) == "all" and name not in domains for name in request.trained_on):
        sources = list(domains)
    elif typed := request.trained_on:
        names = typed if typed[0] in domains else [n for each in typed for n in each.split(",")]
        sources = [choose("domain", name, domains) for name in names]
    elif found.held_out is not None:
        sources, basis = _domainbed_sources(found, domains), _basis(found, "held_out")
    elif sources := _named(found.trained_on, domains):
        basis = _basis(found, "trained_on")
    elif unseen := _named(found.unseen, domains):
        sources, basis = [name for name in domains if name not in unseen], _basis(found, "unseen")
    elif target:
        sources, basis = [name for name in domains if name != target], "all but --target"
    else:
        sources = list(domains)
        basis = "assumed; see --target" if len(domains) > 1 else "the only domain"
    if not sources:
        raise CasError("Every domain is held out. Give the images that it trained on as --data.")
    if target in sources:
        raise CasError(f"It was trained on {target!r} ({basis}), so that cannot be its --target.")
    others = (name for name in (*_named(found.unseen, domains), *domains) if name not in sources)
    return TrainingDomains(sorted(set(sources)), target or next(others, None), basis)


def preprocessing_meant(request: AddingRequest, found: CheckpointFacts) -> Preprocessing:
    """Return how pictures are resized and cropped for the model."""
    wants_crop = request.crop or request.crop_share is not None
    if wants_crop and request.no_crop:
        raise CasError("--no-crop goes with neither --crop nor --crop-share.")
    _require(found, "crop_mode", wants_crop or request.no_crop, "--crop or --no-crop")
    _require(found, "filter", request.filter is not None, "--filter")
    crop, share, rounding = found.crop, found.crop_share, found.rounding
    if request.no_crop:
        crop, share = False, 1.0
    elif wants_crop:
        own = found.crop_share if found.crop or found.crop_share < 1 else _USUAL_CROP_SHARE
        crop, share = True, request.crop_share or own
    if not crop and share == 1:
        rounding = "none"  # there is nothing to round
    elif rounding == "none":
        rounding = "torchvision"
    return Preprocessing.parse(
        size=request.image_size or found.image_size,
        crop=crop,
        crop_share=share,
        filter=request.filter or found.filter,
        rounding=rounding,
    )


def normalisation_meant(request: AddingRequest, found: CheckpointFacts) -> tuple[Colours, Colours]:
    """Return the mean and deviation of red, green and blue in 0..1.

    Typed ones are as a config has them: in 0..1 or 0..255, and in the model's channel order.
    """
    _require(found, "mean", bool(request.mean), "--mean")
    _require(found, "std", bool(request.std), "--std")
    mean, std = request.mean, request.std
    if is_on_byte_scale(mean, std):
        # A deviation of 1 is Caffe's way of not dividing.
        is_mixed = min(std, default=1) < 1 or any(0 < value < 1 for value in mean)
        if is_mixed or max((*mean, *std)) > 255:
            raise CasError("Give --mean and --std on one scale: both in 0..1, or both in 0..255.")
        mean, std = (tuple(value / 255 for value in values) for values in (mean, std))
    if found.build.channels == "bgr":
        mean, std = mean[::-1], std[::-1]
    return mean or found.mean, std or found.std


def assumptions(
    request: AddingRequest, found: CheckpointFacts, outputs: OutputOrder, domains: TrainingDomains
) -> tuple[str, ...]:
    """Return a sentence on each fact that no weight shows, with where it comes from."""

    def basis(field: str) -> str:
        return "as typed" if getattr(request, field) else _basis(found, field)

    seen = preprocessing_meant(request, found)
    part = "the central square" if seen.crop else "the whole picture"
    if seen.crop_share < 1:
        part = f"the central {seen.crop_share:.1%} of {'the shorter' if seen.crop else 'each'} side"
    if request.crop or request.no_crop or request.crop_share:
        crop_basis = "as typed"
    else:
        crop_basis = _basis(found, "crop_share", "--no-crop" if seen.crop else "--crop")
    mean, std = (
        ", ".join(f"{value:.4g}" for value in values)
        for values in normalisation_meant(request, found)
    )
    return (
        f"Class order: {_listed(outputs.names)} ({outputs.basis}).",
        f"Trained on: {', '.join(domains.sources)} ({domains.basis}).",
        f"Input size: {seen.size} px ({basis('image_size')}), of {part} ({crop_basis}).",
        f"Filter: {seen.filter} ({basis('filter')}).",
        f"Normalisation: mean {mean} ({basis('mean')}), std {std} ({basis('std')}).",
        *found.notes,
    )


def _require(found: CheckpointFacts, field: str, is_typed: bool, flag: str) -> None:
    """Refuse a saved setting that cannot be followed, unless a flag replaces it."""
    if field in found.unclear and not is_typed:
        raise CasError(f"{found.unclear[field]} Give {flag}.")


def _basis(found: CheckpointFacts, field: str, flag: str = "") -> str:
    if field in found.told_by:
        return f"from {found.told_by[field]}"
    flag = flag or f"--{field.replace('_', '-')}"
    if found.library:
        return f"assumed as in {found.library}; see {flag}"
    return f"assumed; see {flag}"


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MOST_CLASSES_LISTED])
    return f"{shown}, …" if len(names) > _MOST_CLASSES_LISTED else shown


def _as_the_images_name(found: CheckpointFacts, classes: Sequence[str]) -> list[str]:
    """Return the saved classes as the images name them: by a synonym, or by their numbers."""
    forms = set(map(name_form, classes))
    whole = forms.intersection(map(name_form, found.classes))
    names = [
        next((word for word in label.split(",") if name_form(word) in forms - whole), label)
        for label in found.classes
    ]
    if forms <= set(map(name_form, names)):
        return names
    numbers = [str(number) for number in range(len(names))]
    if forms == set(numbers):
        return numbers
    lacking = next(name for name in classes if name_form(name) not in map(name_form, names))
    raise CasError(
        f"Its classes, {_basis(found, 'classes')}, are {_listed(found.classes)}, and the images "
        f"have {lacking!r}. {_NAME_THEM}"
    )


def _as_timm_sorts(name: str) -> list[str | int]:
    """Return a key that sorts without case, and 2 before 10."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _named(names: Sequence[str], domains: Sequence[str]) -> list[str]:
    """Return the domains among saved names. A setting such as `target` may mean anything."""
    forms = {name_form(part) for name in names for part in (name, *name.split(","))}
    return [domain for domain in domains if name_form(domain) in forms]


def _domainbed_sources(found: CheckpointFacts, domains: Sequence[str]) -> list[str]:
    """Return the sources of a DomainBed run, which numbers domains alphabetically."""
    held_out = set(found.held_out or ())
    sources = [name for index, name in enumerate(domains) if index not in held_out]
    fits = len(sources) + len(held_out) == len(domains)
    if not fits or found.source_count not in (None, len(sources)):
        raise CasError(
            f"Its test_envs {sorted(held_out)} count in other domains than these {len(domains)}. "
            "Name its own with --trained-on."
        )
    return sources
