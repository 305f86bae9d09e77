"""Embeds the words that concepts are named from: `python -m experiments.vocabulary`.

It writes `cas_core/circuits/vocabulary.safetensors`, and runs SigLIP only on the words that the
file lacks. All of them take about six minutes on one core.
"""

import numpy as np

from cas_core.circuits.vocabulary import EMBEDDINGS, shipped_vocabulary, words_in
from cas_core.settings.tasks import EmbedPhrases
from cas_core.study.files import write_arrays
from cas_core.workers import call

BATCH = 32


def main() -> None:
    """Bring the embeddings up to date with `vocabulary.txt`."""
    words = words_in(EMBEDDINGS.with_suffix(".txt"))
    known = dict(zip(*shipped_vocabulary(), strict=True)) if EMBEDDINGS.exists() else {}
    missing = [word for word in words if word not in known]
    for start in range(0, len(missing), BATCH):
        batch = missing[start : start + BATCH]
        known |= zip(batch, call(EmbedPhrases(batch))["embeddings"], strict=True)
    embeddings = np.stack([known[word] for word in words])
    # Only a row's direction matters, so each can use a byte's whole range.
    levels = 127 * embeddings / np.abs(embeddings).max(axis=1, keepdims=True)
    write_arrays(EMBEDDINGS, {"embeddings": levels.round().astype(np.int8)}, words)


if __name__ == "__main__":
    main()
