"""The commands that the manual shows."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def commands_under(document, heading):
    """The arguments of each `cas` command between this heading and the next."""
    text = (ROOT / document).read_text(encoding="utf-8")
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    lines = re.findall(r"^cas (\w.+)$", section, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]
