"""Versions that follow the source, so that nobody has to remember to raise one."""

import hashlib
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


@cache
def source_version(*folders: str) -> str:
    """A hash of the code in these folders of `cas_core`; without any, of all of it."""
    digest = hashlib.sha256()
    for folder in folders or ("",):
        for path in sorted((_PACKAGE / folder).rglob("[!.]*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
