"""From what a user typed to a local file or folder."""

from pathlib import Path

from cas_core.errors import CasError

HUB = "hf://"


def locate(data: str) -> Path:
    """The folder, manifest, list or parquet file that `data` names. `hf://` is downloaded."""
    if data.lower().startswith(HUB):
        return _download(data[len(HUB) :])
    if not data.strip():
        raise CasError("Name a data folder, a manifest, a list or a parquet file.")
    # Windows copies a path with quotes round it.
    for spelling in (data, data.strip().strip("\"'")):
        try:
            return Path(spelling).expanduser().resolve(strict=True)
        except (OSError, RuntimeError, ValueError):
            continue
    raise CasError(f"There is no folder or file {data!r}.")


def _download(address: str) -> Path:
    """Fetch `owner/name[@revision][/folder]` into the hub's own cache."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError

    parts = address.removeprefix("datasets/").strip("/").split("/")
    if len(parts) < 2 or ".." in parts:
        raise CasError(f"A hub data set is named {HUB}owner/name, not {HUB}{address}.")
    name, _, revision = "/".join(parts[:2]).partition("@")
    folder = "/".join(parts[2:])
    try:
        snapshot = snapshot_download(
            name,
            repo_type="dataset",
            revision=revision or None,
            allow_patterns=[folder, f"{folder}/*"] if folder else None,
        )
    except RepositoryNotFoundError as error:
        raise CasError(
            f"The hub has no data set {name!r} open to you. If it is private, run `hf auth login`."
        ) from error
    except Exception as error:  # The client passes on whatever its transports raise.
        cause = " ".join(str(error).split())
        raise CasError(f"Could not download {HUB}{address}: {cause}") from error
    location = Path(str(snapshot), folder)
    if not location.exists():
        raise CasError(f"The hub data set {name!r} has no {folder!r}.")
    return location
