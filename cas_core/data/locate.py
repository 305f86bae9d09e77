"""From what a user typed to a local file or folder."""

import re
from pathlib import Path
from urllib.parse import unquote

from cas_core.errors import CasError

HUB = "hf://"
# Only the hub's own refs hold slashes. Any other revision writes them as %2F.
_ADDRESS = re.compile(
    r"(?P<name>[^/@]+/[^/@]+)(@(?P<revision>refs/(convert|pr)/[^/]+|[^/]*))?(/(?P<folder>.*))?"
)


def locate(data: str) -> Path:
    """The folder, manifest, list or parquet file that `data` names. `hf://` is downloaded."""
    if data.lower().startswith(HUB):
        return _download(data[len(HUB) :])
    if not data.strip():
        raise CasError("Name a data folder, a manifest, a list or a parquet file.")
    # Windows copies a path with quotes round it.
    for spelling in (data, data.strip().strip("\"'")):
        try:
            return existing(Path(spelling).expanduser())
        except (CasError, OSError, RuntimeError):
            continue
    raise CasError(f"There is no folder or file {data!r}.")


def existing(location: Path) -> Path:
    """The absolute path. A linked file keeps its name and folder, which say what it describes."""
    if not location.exists():
        raise CasError(f"There is no folder or file {str(location)!r}.")
    return location.resolve() if location.is_dir() else location.parent.resolve() / location.name


def _download(address: str) -> Path:
    """Fetch `owner/name[@revision][/folder]` into the hub's own cache."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError

    match = _ADDRESS.fullmatch(address.removeprefix("datasets/").strip("/"))
    if not match or ".." in address.split("/"):
        raise CasError(f"A hub data set is named {HUB}owner/name, not {HUB}{address}.")
    name, revision, folder = match["name"], unquote(match["revision"] or ""), match["folder"] or ""
    revision = "refs/convert/parquet" if revision == "~parquet" else revision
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
