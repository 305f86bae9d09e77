"""Takes checkpoints into a study. A worker reads them, since this process has no torch.

What an added model's outputs and domains are: as typed, or else as its trainer had them.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from cas_core.data.classes import read_classes, typed_classes
from cas_core.data.names import name_form
from cas_core.data.saved_models import neighbours_of, shards_of
from cas_core.errors import CasError
from cas_core.settings.added import CheckpointFacts, CheckpointOptions
from cas_core.settings.base import key_of
from cas_core.settings.models import Build
from cas_core.settings.names import choose, normalise
from cas_core.settings.requests import AddingRequest
from cas_core.settings.tasks import KeepCheckpoint
from cas_core.study.files import DamagedFile, read_arrays, read_header, replacing
from cas_core.study.folders import StudyFolder
from cas_core.workers import DEATHS, WorkerProcess, call, result_of

Keep = Literal["keep_model", "keep_backbone"]


_NAME_THEM = "Name the outputs with --class-order or --class-list."
_MOST_CLASSES_LISTED = 12


class Take(Protocol):
    def __call__(
        self, function: Keep, path: Path, asked: CheckpointOptions
    ) -> tuple[str, CheckpointFacts]:
        """The key of the weights that a function of `worker.checkpoints` finds in a file."""


@contextmanager
def intake(study: StudyFolder, report: Callable[[str], None]) -> Iterator[Take]:
    """The study gains the weights only if the block succeeds. Those that it has start no worker."""
    taken: dict[str, tuple[str, CheckpointFacts]] = {}
    read: dict[Path, Path] = {}  # where weights lie until their key is known, and from then on

    def take(function: Keep, path: Path, asked: CheckpointOptions) -> tuple[str, CheckpointFacts]:
        def tick() -> None:
            report(f"Reading checkpoints: {path.name}")

        tick()
        digest = "".join(map(_digest, shards_of(path)))
        beside = {name: _digest(file) for name, file in neighbours_of(path).items()}
        stamp = key_of(function, digest, beside, asked)
        if known := taken.get(stamp) or _kept(study, stamp):
            return known
        partial = pending.enter_context(replacing(study.weights_path(stamp)))
        request = KeepCheckpoint(path, partial, asked, function == "keep_model", stamp)
        future = worker.submit(call, request)
        try:
            result_of(future, tick)
        except DEATHS as error:
            raise CasError(f"Reading {path} crashed, perhaps for want of memory.") from error
        except CasError as error:
            if not future.done():  # the run was cancelled
                raise
            raise CasError(f"{path}: {error}") from error
        found = CheckpointFacts(**read_header(partial))
        key = _weights_key(function, digest, asked, found)
        taken[stamp], read[study.weights_path(stamp)] = (key, found), study.weights_path(key)
        return key, found

    with ExitStack() as pending, WorkerProcess() as worker:
        yield take
    for path, final in read.items():
        path.replace(final)


def _weights_key(
    function: Keep, digest: str, asked: CheckpointOptions, found: CheckpointFacts
) -> str:
    """A plain reading adds nothing to it, so that stored models keep their ids."""
    fitting = [asked.backbone or found.backbone, found.image_size]
    ignored = [asked.ignored] if function == "keep_model" else []
    plain = found.build == Build() and not found.averaged
    reading = [] if plain else [found.build, found.averaged]
    return key_of(function, digest, [*fitting, *ignored, *reading])


def _kept(study: StudyFolder, stamp: str) -> tuple[str, CheckpointFacts] | None:
    """The weights that the same reading of the same files gave before, if they are whole."""
    for path in study.weights_path(stamp).parent.glob("*.safetensors"):
        with suppress(DamagedFile):
            header = read_header(path) or {}
            if header.get("stamp") == stamp != path.stem and read_arrays(path):
                return path.stem, CheckpointFacts(**header)
    return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Outputs(NamedTuple):
    names: Sequence[str]
    basis: str


class Domains(NamedTuple):
    sources: list[str]
    target: str | None  # any further domain is measured all the same
    basis: str


def outputs_meant(
    request: AddingRequest, found: CheckpointFacts, classes: Sequence[str], folder: Path | None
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


def domains_meant(
    request: AddingRequest, found: CheckpointFacts, domains: Sequence[str]
) -> Domains:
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
    request: AddingRequest, found: CheckpointFacts, outputs: Outputs, domains: Domains, size: int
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


def _basis(found: CheckpointFacts, field: str) -> str:
    if field in found.told_by:
        return f"from {found.told_by[field]}"
    return f"assumed; see --{field.replace('_', '-')}"


def _as_the_images_name(found: CheckpointFacts, classes: Sequence[str]) -> list[str]:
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


def _domainbed_sources(found: CheckpointFacts, domains: Sequence[str]) -> list[str]:
    held_out = set(found.held_out or ())
    sources = [name for index, name in enumerate(domains) if index not in held_out]
    fits = len(sources) + len(held_out) == len(domains)
    if not fits or found.source_count not in (None, len(sources)):
        raise CasError(
            f"Its test_envs {sorted(held_out)} count in other domains than these {len(domains)}. "
            "Name its own with --trained-on."
        )
    return sources
