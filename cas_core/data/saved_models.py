"""The files of a model that someone else saved: in a folder, beside a checkpoint, or on the hub."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from cas_core.errors import CasError
from cas_core.settings.models import PAPERS_WEIGHTS, hub_repository

CONFIG, PREPROCESSOR, TIMM_ARGUMENTS = "config.json", "preprocessor_config.json", "args.yaml"
_INDEX = ".index.json"
_WEIGHTS = tuple(
    name + suffix for name in ("model.safetensors", "pytorch_model.bin") for suffix in ("", _INDEX)
)


def find_checkpoint(typed: str) -> Path:
    """A file, a folder from `save_pretrained`, or a model on the hub, which is downloaded."""
    repository = hub_repository(typed)
    return checkpoint_in(from_hub(repository) if repository else Path(typed))


def checkpoint_in(path: Path) -> Path:
    """The file itself, or the weights in a folder from `save_pretrained`."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise CasError(f"There is no checkpoint file {str(path)!r}.")
    if found := next((path / name for name in _WEIGHTS if (path / name).is_file()), None):
        return found
    if (path / "adapter_config.json").exists():
        raise CasError(
            f"{path} holds only PEFT's adapter. Merge it into its model and save that, or build "
            "the model with --factory and give its whole state dict."
        )
    raise CasError(f"The folder {path} holds no model.safetensors. Name the checkpoint's file.")


def shards_of(checkpoint: Path) -> list[Path]:
    """A large model is saved as several files and their index."""
    if not checkpoint.name.endswith(_INDEX):
        return [checkpoint]
    return [checkpoint_in(checkpoint.with_name(name)) for name in _shard_names(checkpoint)]


def neighbours_of(checkpoint: Path) -> dict[str, Path]:
    """The files that describe it. `Trainer` keeps the preprocessor above its checkpoints."""
    places = [checkpoint.with_name(name) for name in (CONFIG, PREPROCESSOR, TIMM_ARGUMENTS)]
    if checkpoint.parent.name.startswith("checkpoint-"):
        places.insert(0, checkpoint.parent.with_name(PREPROCESSOR))
    return {path.name: path for path in places if path.is_file()}


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise CasError(f"{path.name} is not JSON: {error}.") from error


def from_hub(repository: str, *, weights: bool = True) -> Path:
    """Downloads a model's weights and their description, and none of its code."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        folder = Path(hf_hub_download(repository, CONFIG)).parent
        for name in (PREPROCESSOR, *(_WEIGHTS if weights else ())):
            with suppress(EntryNotFoundError):
                path = Path(hf_hub_download(repository, name))
                for shard in _shard_names(path) if name.endswith(_INDEX) else ():
                    hf_hub_download(repository, shard)
                if name in _WEIGHTS:
                    break
    except Exception as error:  # the hub's client and its HTTP library each have their own
        raise download_failed(repository, error) from error
    return folder


def download_failed(name: str, error: Exception) -> CasError:
    cause = (str(error).strip() or type(error).__name__).splitlines()[0]
    message = f"Could not download the weights of {name!r}: {cause}"
    if name in PAPERS_WEIGHTS.values():
        other = name.replace(".tv_in1k", ".a1_in1k")
        message += (
            f" These are the papers' weights. Give a copy with --weights, or take timm's other "
            f"ones with --backbone {other} --recipe relative_rate=true."
        )
    return CasError(message)


def _shard_names(index: Path) -> list[str]:
    return sorted({Path(name).name for name in read_json(index).get("weight_map", {}).values()})
