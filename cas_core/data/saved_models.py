"""The files of a model that someone else saved: in a folder, beside a checkpoint, or on the hub."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cas_core.errors import CasError
from cas_core.settings.backbones import PAPERS_WEIGHTS, hub_repository

CONFIG, TIMM_ARGUMENTS = "config.json", "args.yaml"
# transformers saves an image processor in the first, or nested in the second with a tokenizer's.
PREPROCESSOR, PROCESSOR = "preprocessor_config.json", "processor_config.json"
_INDEX = ".index.json"
_WEIGHTS = tuple(
    name + suffix for name in ("model.safetensors", "pytorch_model.bin") for suffix in ("", _INDEX)
)
_TOKENIZER_FILES = ("tokenizer_config.json", "spiece.model", "tokenizer.json")

SIGLIP = "google/siglip-base-patch16-224"  # it judges new domains, and names concepts
# Pixels. This takes half of the time of SigLIP's own 224, with nearly the same embeddings (cosine
# 0.92). At 128 they are no longer alike (0.68).
SIGLIP_SIDE = 160
# The shipped embeddings of the vocabulary are of exactly these weights.
_REVISIONS = {SIGLIP: "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"}


def find_checkpoint(typed: str) -> Path:
    """Return the weights in a file, a `save_pretrained` folder, or a download from the hub."""
    repository = hub_repository(typed)
    return checkpoint_in(from_hub(repository) if repository else Path(typed))


def checkpoint_in(path: Path) -> Path:
    """Return the file itself, or the weights in a folder from `save_pretrained`."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise CasError(f"There is no checkpoint file {str(path)!r}.")
    for name in _WEIGHTS:
        if (path / name).is_file():
            return path / name
    if (path / "adapter_config.json").exists():
        raise CasError(
            f"{path} holds only PEFT's adapter. Merge it into its model and save that, or build "
            "the model with --factory and give its whole state dict."
        )
    raise CasError(f"The folder {path} holds no model.safetensors. Name the checkpoint's file.")


def shards_of(checkpoint: Path) -> list[Path]:
    """Return the files that hold the weights: the checkpoint, or those that its index lists."""
    if not checkpoint.name.endswith(_INDEX):
        return [checkpoint]
    return [checkpoint_in(checkpoint.with_name(name)) for name in _shard_names(checkpoint)]


def neighbours_of(checkpoint: Path) -> dict[str, Path]:
    """Return the files that describe a checkpoint, by name."""
    places = [checkpoint.with_name(n) for n in (CONFIG, PREPROCESSOR, PROCESSOR, TIMM_ARGUMENTS)]
    has_processor = any(path.is_file() for path in places[1:3])
    if checkpoint.parent.name.startswith("checkpoint-") and not has_processor:
        # `Trainer` keeps the processor above its checkpoints.
        places += [checkpoint.parent.with_name(name) for name in (PREPROCESSOR, PROCESSOR)]
    return {path.name: path for path in places if path.is_file()}


def read_json(path: Path) -> Any:
    """Return a JSON file's content."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise CasError(f"{path.name} is not JSON: {error}.") from error


def from_hub(repository: str, *, weights: bool = True) -> Path:
    """Download a model's description and weights, but none of its code, and return the folder."""
    with downloading(repository):
        config = _download(repository, CONFIG)
        if "architecture" not in read_json(config):  # timm's config describes the input too
            _first_on_hub(repository, (PREPROCESSOR, PROCESSOR))
        found = _first_on_hub(repository, _WEIGHTS) if weights else None
        if found and found.name.endswith(_INDEX):
            for shard in _shard_names(found):
                _download(repository, shard)
    return config.parent


def reference_from_hub(
    repository: str,
    announce: Callable[[int], None] = lambda size: None,
    report: Callable[[float], None] = lambda share: None,
) -> Path:
    """Download a reference, with its tokenizer if it is a SigLIP, and return the folder.

    If the weights are not at hand, `announce` first gets their bytes, and `report` the share done.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    weights, revision = _WEIGHTS[0], _REVISIONS.get(repository)
    with downloading(repository):
        if not _is_known(repository, weights):
            with suppress(RemoteEntryNotFoundError):  # `from_hub` knows its other names
                planned = hf_hub_download(repository, weights, revision=revision, dry_run=True)
                size = planned.file_size or 1
                announce(size)
                bar = _reporting_bar(lambda done: report(done / size))
                hf_hub_download(repository, weights, revision=revision, tqdm_class=bar)
        folder = from_hub(repository)
        for name in _TOKENIZER_FILES if _is_siglip(folder) else ():
            if not _is_known(repository, name):
                with suppress(RemoteEntryNotFoundError):
                    _download(repository, name)
    return folder


def reads_text(folder: Path) -> bool:
    """Return whether a saved model can put phrases into the space of its images."""
    return _is_siglip(folder) and (folder / _TOKENIZER_FILES[0]).exists()


@contextmanager
def downloading(name: str) -> Iterator[None]:
    """Turn whatever a model's download raises into one line that says why, and what to do."""
    try:
        yield
    except CasError:
        raise
    except Exception as error:  # the hub's client, its HTTP library and timm each have their own
        message = f"Could not download the weights of {name!r}: {_cause(error)}"
        if name in PAPERS_WEIGHTS.values():
            other = name.replace(".tv_in1k", ".a1_in1k")
            message += (
                f" These are the papers' weights. Give a copy with --weights, or take timm's other "
                f"ones with --backbone {other} --recipe relative_rate=true."
            )
        raise CasError(message) from error


def _is_siglip(folder: Path) -> bool:
    """Its two towers share one space without a projection."""
    return read_json(folder / CONFIG).get("model_type") == "siglip"


def _download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name, revision=_REVISIONS.get(repository)))


def _is_known(repository: str, name: str) -> bool:
    """Return whether the cache holds a file, or the mark of an earlier 404 for it."""
    from huggingface_hub import try_to_load_from_cache

    return try_to_load_from_cache(repository, name, revision=_REVISIONS.get(repository)) is not None


def _reporting_bar(report: Callable[[int], None]) -> type[tqdm]:
    """Return a kind of bar for the hub's client, which draws nothing and reports the bytes done."""

    class ReportingBar(tqdm):
        def __init__(self, *_: Any, **options: Any) -> None:
            super().__init__(total=options.get("total"), file=io.StringIO())

        def update(self, n: float | None = 1) -> None:
            super().update(n)
            report(self.n)

    return ReportingBar


def _first_on_hub(repository: str, names: tuple[str, ...]) -> Path | None:
    """Download the first of these files that exists. Only the hub can say that one does not."""
    from huggingface_hub.errors import EntryNotFoundError

    for name in names:
        try:
            return _download(repository, name)
        except EntryNotFoundError as error:  # the client also raises this when it gets no answer
            if _status(error) != 404 and not _is_known(repository, name):
                raise
    return None


def _cause(error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError

    status = _status(error)
    if any(isinstance(each, GatedRepoError) for each in _chain(error)):
        return "it is gated. Accept its terms on its page on the hub, then run `hf auth login`."
    if status in (401, 403, 404):
        return (
            f"the hub has no such model, or does not let you read it ({status}). "
            "Check the name, and run `hf auth login` for a private one."
        )
    if status:
        return f"the hub is busy or down ({status}). Try again later."
    if isinstance(error, LocalEntryNotFoundError):
        return "the hub cannot be reached, and the cache lacks some of its files."
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def _status(error: BaseException) -> int | None:
    """Return the HTTP status behind an error, if a server answered."""
    responses = (getattr(each, "response", None) for each in _chain(error))
    return next((response.status_code for response in responses if response is not None), None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _shard_names(index: Path) -> list[str]:
    return sorted({Path(name).name for name in read_json(index).get("weight_map", {}).values()})
