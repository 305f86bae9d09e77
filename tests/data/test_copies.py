import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from cas_core.data.copies import MOST_BITS_APART, near_pairs, perceptual_hash


@pytest.mark.parametrize("seed", range(3))
def test_sorting_finds_what_comparing_all_pairs_does(seed):
    random = np.random.default_rng(seed)
    bits = random.random((1000, 256)) < 0.5
    for row in range(40):
        bits[-1 - row] = bits[row] ^ (random.permutation(256) < row)
    near = np.triu(256 * cdist(bits, bits, "hamming") <= MOST_BITS_APART, 1)
    assert near_pairs(np.packbits(bits, axis=1)).tolist() == np.argwhere(near).tolist()
    assert near.sum() == MOST_BITS_APART + 1


def test_a_plain_picture_has_no_hash():
    assert (
        perceptual_hash(Image.new("RGB", (9, 9), "red"))
        == perceptual_hash(Image.linear_gradient("L"))
        == b""
    )
