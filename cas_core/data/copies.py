"""Finding images that are copies of each other, even after resizing or saving again.

1. The picture is made grey, and 64 pixels square.
2. A cosine transform gives its 16 × 16 lowest frequencies.
3. Each of the 256 bits of its perceptual hash says whether one of them lies above their median.
4. Hashes that differ in few bits are found by sorting, with no comparison of all pairs.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

HASH_SIDE = 64
HASH_BYTES = 32
MOST_BITS_APART = 24  # of 256; unrelated pictures differ in about 128
_FREQUENCIES = np.arange(1, 17)
_COSINES = np.cos(np.pi * np.outer(_FREQUENCIES, np.arange(HASH_SIDE) + 0.5) / HASH_SIDE)
_FAINT = 1.0  # a frequency below this is rounding's, and says nothing of the picture
_ORDERS, _NEIGHBOURS = 32, 4  # how often the hashes are sorted, and how far each then looks


def perceptual_hash(image: Image.Image) -> bytes:
    """Return a picture's hash, which is empty if it is too plain to tell, as a gradient is."""
    grey = image.convert("L").resize((HASH_SIDE, HASH_SIDE), Image.Resampling.BILINEAR)
    spectrum = _COSINES @ np.asarray(grey, float) @ _COSINES.T
    if np.median(np.abs(spectrum)) < _FAINT:
        return b""
    return np.packbits(spectrum > np.median(spectrum)).tobytes()


def copy_groups(ids: pd.Series, hashes: pd.Series) -> pd.Series:
    """Return for each distinct id a number that it shares with the images that look like it.

    `hashes` are in hexadecimal, by id. An image without one is like no other.
    """
    groups = pd.Series(range(ids.nunique()), np.unique(ids))
    hashes = hashes[(hashes != "") & ~hashes.index.duplicated() & hashes.index.isin(groups.index)]
    bits = np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8).reshape(-1, HASH_BYTES)
    pairs = groups[hashes.index].to_numpy()[near_pairs(bits)]
    if not len(pairs):
        return groups
    from scipy.sparse import coo_array, csgraph  # most data sets have no pair to pay its import for

    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(groups), len(groups)))
    return pd.Series(csgraph.connected_components(links, directed=False)[1], groups.index)


def near_pairs(bits: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return [pair, 2] rows that are at most `MOST_BITS_APART`, enough to join each group.

    Sorted by a random draw of their bits, near hashes are likely to be neighbours, and in one of
    many draws all but certain to be (Charikar, 2002). It takes n log n steps.
    """
    by_bit = np.ascontiguousarray(np.unpackbits(bits, axis=1).T)
    words = np.ascontiguousarray(bits).view(np.uint64)
    random, pairs = np.random.default_rng(0), [np.empty((0, 2), np.int64)]
    for _ in range(_ORDERS):
        key = np.zeros(len(bits), np.uint64)
        for bit in random.permutation(len(by_bit))[:64]:
            key = key << np.uint64(1) | by_bit[bit]
        order = np.argsort(key, kind="stable")
        ordered = words[order]
        for step in range(1, _NEIGHBOURS + 1):
            apart = np.bitwise_count(ordered[step:] ^ ordered[:-step]).sum(axis=1)
            near = np.flatnonzero(apart <= MOST_BITS_APART)
            pairs.append(np.sort(np.stack([order[near], order[near + step]], axis=1), axis=1))
    return np.unique(np.concatenate(pairs), axis=0)
