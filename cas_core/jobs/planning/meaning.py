"""What an added model's outputs and domains are: as typed, or else as its trainer had them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cas_core.data.class_lists import read_classes, typed_classes
from cas_core.data.layouts.listing import name_form
from cas_core.errors import CasError
from cas_core.spec.added import Found
from cas_core.spec.names import choose, normalise
from cas_core.spec.requests.adding import AddingRequest

_NAME_THEM = "Name the outputs with --class-order or --class-list."
_MOST_CLASSES_LISTED = 12


class Outputs(NamedTuple):
    names: Sequence[str]
    basis: str


class Domains(NamedTuple):
    sources: list[str]
    target: str | None  # any further domain is measured all the same
    basis: str


def outputs_meant(
    request: AddingRequest, found: Found, classes: Sequence[str], folder: Path | None
) -> Outputs:
    """`classes` are the images', in alphabetical order, and `folder` is the checkpoint's."""
    count = found.outputs
    if request.class_order:
        outputs = Outputs(typed_classes(request.class_order), "as typed")
    elif request.class_list:
        file = Path(request.class_list).expanduser()
        outputs = Outputs(read_classes(file, classes, count), f"from {file.name}")
    elif found.class_list and folder:
        if not (file := folder / found.class_list).is_file():
            raise CasError(
                f"It was trained with the class map {file.name}. Give that as --class-list."
            )
        outputs = Outputs(read_classes(file, classes, count), f"from {file.name}")
    elif len(found.classes) == count:
        outputs = Outputs(_as_the_images_name(found, classes), _basis(found, "classes"))
    elif len(classes) != count:
        raise CasError(
            f"It has {count} outputs, and the images have {len(classes)} classes. {_NAME_THEM}"
        )
    elif found.natural_order:
        outputs = Outputs(sorted(classes, key=_as_timm_sorts), "as timm sorts folders")
    else:
        outputs = Outputs(classes, "assumed alphabetical, as in ImageFolder; see --class-order")
    if len(outputs.names) != count:
        raise CasError(f"It has {count} outputs, and the class order names {len(outputs.names)}.")
    return outputs


def domains_meant(request: AddingRequest, found: Found, domains: Sequence[str]) -> Domains:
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
        raise CasError(
            "Say which domains it was trained on, with --trained-on, or which it has not seen, "
            f"with --target. The images have {', '.join(domains)}."
        )
    if target in sources:
        raise CasError(f"It was trained on {target!r} ({basis}), so that cannot be its --target.")
    others = (name for name in (*_named(found.unseen, domains), *domains) if name not in sources)
    return Domains(sorted(set(sources)), target or next(others, None), basis)


def assumptions(
    request: AddingRequest, found: Found, outputs: Outputs, domains: Domains, size: int
) -> tuple[str, ...]:
    """Each fact that no weight shows, and where it comes from."""

    def basis(field: str) -> str:
        return "as typed" if getattr(request, field) else _basis(found, field)

    def colours(field: str) -> str:
        values = getattr(request, field) or getattr(found, field)
        return f"{', '.join(f'{value:.4g}' for value in values)} ({basis(field)})"

    more = ", …" * (len(outputs.names) > _MOST_CLASSES_LISTED)
    cut = "the central square" if request.crop else "the whole picture"
    return (
        f"Class order: {', '.join(outputs.names[:_MOST_CLASSES_LISTED])}{more} ({outputs.basis}).",
        f"Trained on: {', '.join(domains.sources)} ({domains.basis}).",
        f"Input size: {size} px ({basis('image_size')}), of {cut}.",
        f"Normalisation: mean {colours('mean')}, std {colours('std')}.",
        *found.notes,
    )


def _basis(found: Found, field: str) -> str:
    if field in found.told_by:
        return f"from {found.told_by[field]}"
    return f"assumed; see --{field.replace('_', '-')}"


def _as_the_images_name(found: Found, classes: Sequence[str]) -> list[str]:
    """A label may list synonyms, as ImageNet's do, and folders may be the outputs' numbers."""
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
        f"Its classes, {_basis(found, 'classes')}, are {', '.join(found.classes[:5])}"
        f"{' and more' * (len(names) > 5)}, and the images have {lacking!r}. {_NAME_THEM}"
    )


def _as_timm_sorts(name: str) -> list[str | int]:
    """Without case, and 2 before 10."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _named(names: Sequence[str], domains: Sequence[str]) -> list[str]:
    """A setting such as `target` may mean anything, so only the names of domains count."""
    forms = {name_form(part) for name in names for part in (name, *name.split(","))}
    return [domain for domain in domains if name_form(domain) in forms]


def _domainbed_sources(found: Found, domains: Sequence[str]) -> list[str]:
    held_out = set(found.held_out or ())
    sources = [name for index, name in enumerate(domains) if index not in held_out]
    fits = len(sources) + len(held_out) == len(domains)
    if not fits or found.source_count not in (None, len(sources)):
        raise CasError(
            f"Its test_envs {sorted(held_out)} count in other domains than these {len(domains)}. "
            "Name its own with --trained-on."
        )
    return sources
