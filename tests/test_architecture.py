"""docs/architecture.md is a map, so every place on it must exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
STARTS = [ROOT, ROOT / "cas_core"]


def test_every_path_that_it_names_exists():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`([a-z_/]+(?:/|\.py))`", text)
    assert len(paths) > 50
    assert [path for path in paths if not any((start / path).exists() for start in STARTS)] == []
