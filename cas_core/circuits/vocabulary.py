"""The words that concepts are named from, with their SigLIP embeddings.

About two thousand general words ship embedded. A user's own, in the workspace's `vocabulary.txt`,
are embedded on first use.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cas_core.errors import CasError
from cas_core.settings.tasks import EmbedPhrases
from cas_core.study.files import read_arrays, read_header
from cas_core.study.workspace import Workspace
from cas_core.workers import ask_once

EMBEDDINGS = Path(__file__).with_suffix(".safetensors")
# Kinds of words, each by how the headings of its sections in `vocabulary.txt` start.
PARTS, SURFACES = ("Parts",), ("Textures", "Colours", "Materials")
SCENERY, MARKS = ("Backgrounds", "Faults", "Writing"), ("Marks",)
_BATCH = 32  # phrases a request, each of which is cached by itself


class Vocabulary(NamedTuple):
    """Words, with an embedding of unit length for each."""

    words: list[str]
    embeddings: NDArray[np.float32]

    def among(self, headings: tuple[str, ...]) -> NDArray[np.bool_]:
        """Return whether each word is a general one from the sections with these headings."""
        wanted = _words_under(headings)
        return np.array([word in wanted for word in self.words])


def words_in(path: Path) -> list[str]:
    """Return a file's distinct words, which lines or commas separate. A line with # is a remark."""
    try:
        return _words(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise CasError(f"Save {path.name} as UTF-8 text, with one word a line.") from error


def _words(text: str) -> list[str]:
    lines = (line for line in text.splitlines() if not line.startswith("#"))
    words = (word.strip() for line in lines for word in line.split(","))
    return list(dict.fromkeys(filter(None, words)))


@cache
def shipped_vocabulary() -> Vocabulary:
    """Return the general words."""
    levels = read_arrays(EMBEDDINGS)["embeddings"].astype(np.float32)
    return Vocabulary(read_header(EMBEDDINGS), levels / np.linalg.norm(levels, axis=1)[:, None])


@cache
def _words_under(headings: tuple[str, ...]) -> frozenset[str]:
    sections = EMBEDDINGS.with_suffix(".txt").read_text(encoding="utf-8").split("\n\n")
    wanted = (each for each in sections if each.removeprefix("# ").startswith(headings))
    return frozenset(_words("\n".join(wanted)))


def vocabulary_of(workspace: Workspace) -> Vocabulary:
    """Return the general words and the user's own."""
    shipped, path = shipped_vocabulary(), workspace.path / "vocabulary.txt"
    own = [word for word in words_in(path) if word not in shipped.words] if path.exists() else []
    if not own:
        return shipped
    embeddings = np.concatenate([shipped.embeddings, embedded(workspace, own)])
    return Vocabulary(shipped.words + own, embeddings)


def embedded(workspace: Workspace, phrases: Sequence[str]) -> NDArray[np.float32]:
    """Return the embeddings of any phrases. A worker computes those that are not cached."""
    batches = (tuple(phrases[start : start + _BATCH]) for start in range(0, len(phrases), _BATCH))
    answers = [ask_once(workspace.derived, EmbedPhrases(batch)) for batch in batches]
    return np.concatenate([answer["embeddings"] for answer in answers])
