"""What an image looks like, in 256 bits that survive resizing and saving again.

1. The picture is made grey, and 64 pixels square.
2. A cosine transform gives its 16 × 16 lowest frequencies.
3. Each bit says whether one of them lies above their median.
4. Looks that differ in few bits are found by sorting, with no comparison of all pairs.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

SIDE = 64
LOOK_BYTES = 32
MOST_BITS_APART = 24  # of 256; unrelated pictures differ in about 128
_FREQUENCIES = 16
_COSINES = np.cos(np.pi * np.outer(np.arange(1, _FREQUENCIES + 1), np.arange(SIDE) + 0.5) / SIDE)
_FAINT = 1.0  # a frequency below this is rounding's, and says nothing of the picture
_ORDERS, _NEIGHBOURS = 32, 4


def look_of(image: Image.Image) -> bytes:
    """Empty for a picture too plain to be told from others, such as one colour or a gradient."""
    grey = np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR), float)
    spectrum = _COSINES @ grey @ _COSINES.T
    if np.median(np.abs(spectrum)) < _FAINT:
        return b""
    return np.packbits(spectrum > np.median(spectrum)).tobytes()


def look_alikes(ids: pd.Series, looks: pd.Series) -> pd.Series:
    """For each distinct id, a number that it shares with those that look like it.

    `looks` are in hexadecimal, by id. An image without one is like no other.
    """
    looks = looks[(looks != "") & ~looks.index.duplicated()]
    groups = pd.Series(range(ids.nunique()), np.unique(ids))
    looks = looks[looks.index.isin(groups.index)]
    bits = np.frombuffer(bytes.fromhex("".join(looks)), np.uint8).reshape(-1, LOOK_BYTES)
    if not len(pairs := groups[looks.index].to_numpy()[near_pairs(bits)]):
        return groups
    from scipy.sparse import coo_array, csgraph  # most data sets have no pair to pay its import for

    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(groups), len(groups)))
    return pd.Series(csgraph.connected_components(links, directed=False)[1], groups.index)


def near_pairs(bits: NDArray[np.uint8]) -> NDArray[np.int64]:
    """[pair, 2]: rows that are at most `MOST_BITS_APART`, enough of them to join each group.

    Sorted by a random draw of their bits, near looks are likely to be neighbours, and in one of
    many draws all but certain to be (Charikar's search for neighbours). It takes n log n.
    """
    spread = np.ascontiguousarray(np.unpackbits(bits, axis=1).T)
    words = np.ascontiguousarray(bits).view(np.uint64)
    random, pairs = np.random.default_rng(0), [np.empty((0, 2), np.int64)]
    for _ in range(_ORDERS):
        key = np.zeros(len(bits), np.uint64)
        for bit in random.permutation(len(spread))[:64]:
            key = key << np.uint64(1) | spread[bit]
        order = np.argsort(key, kind="stable")
        ordered = words[order]
        for step in range(1, _NEIGHBOURS + 1):
            apart = np.bitwise_count(ordered[step:] ^ ordered[:-step]).sum(axis=1)
            near = np.flatnonzero(apart <= MOST_BITS_APART)
            pairs.append(np.sort(np.stack([order[near], order[near + step]], axis=1), axis=1))
    return np.unique(np.concatenate(pairs), axis=0)
