"""Files as one `.tar.xz` that is the same wherever it is made."""

import io
import lzma
import tarfile
from collections.abc import Iterable
from pathlib import Path


def pack(path: Path, files: Iterable[tuple[Path, bytes]], width: int, effort: int) -> None:
    """A number's high bytes compress and its low ones do not, so xz is told their `width`."""
    place = width.bit_length() - 1
    filters = [{"id": lzma.FILTER_LZMA2, "preset": effort, "lc": 2, "lp": place, "pb": place}]
    with lzma.open(path, "wb", filters=filters) as stream, tarfile.open(None, "w", stream) as tar:
        for name, content in files:
            entry = tarfile.TarInfo(name.as_posix())
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
