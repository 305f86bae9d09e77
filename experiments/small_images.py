"""A small copy of a data set in folders, which is the same wherever it is made."""

import io
import random
from pathlib import Path

from PIL import Image

from cas_core.data.images import decode


def chosen(folder: Path, per_class: int | None) -> list[Path]:
    """A seeded draw from each `domain/class`."""
    files = []
    for images in sorted(path for path in folder.glob("*/*") if path.is_dir()):
        every = sorted(images.iterdir())
        files += random.Random(0).sample(every, min(per_class or len(every), len(every)))
    return files


def shrunk(file: Path, size: int, quality: int) -> bytes:
    content = io.BytesIO()
    square = decode(file.read_bytes()).resize((size, size), Image.Resampling.BILINEAR)
    square.save(content, "WEBP", quality=quality)
    return content.getvalue()


def name_of(file: Path) -> Path:
    return Path(*file.with_suffix(".webp").parts[-3:])
