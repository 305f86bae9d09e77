from typing import get_args

import numpy as np
import pytest

from cas_core.data.shifts import apply_shift
from cas_core.settings.measurements import Shift

KINDS = get_args(Shift.model_fields["kind"].annotation)
PIXELS = np.random.default_rng(0).integers(100, 156, (3, 23, 29, 3), np.uint8)
PIXELS.flags.writeable = False
IDS = np.array([5, 2**63 - 1, 7])


@pytest.mark.parametrize("kind", KINDS)
def test_the_change_grows_from_nothing(kind):
    shifted = [apply_shift(PIXELS, IDS, Shift(kind=kind, strength=s)) for s in (0, 0.3, 0.6, 1)]
    assert all((x.shape, x.dtype) == (PIXELS.shape, np.uint8) for x in shifted)
    change = [np.abs(x.astype(int) - PIXELS).mean() for x in shifted]
    assert 0 == change[0] < change[1] < change[2] < change[3]


@pytest.mark.parametrize("kind", KINDS)
def test_an_image_does_not_depend_on_its_batch(kind):
    shift = Shift(kind=kind, strength=0.7)
    together = apply_shift(PIXELS, IDS, shift)
    assert np.array_equal(apply_shift(PIXELS[:0:-1], IDS[:0:-1], shift), together[:0:-1])


@pytest.mark.parametrize("kind", ["amplitude", "noise"])
def test_each_id_draws_its_own_change(kind):
    first, second = apply_shift(PIXELS[[0, 0]], [1, 2], Shift(kind=kind, strength=0.5))
    assert not np.array_equal(first, second)


def test_amplitude_mixing_keeps_the_phase():
    shifted = apply_shift(PIXELS, IDS, Shift(kind="amplitude", strength=0.5))
    turn = np.angle(np.fft.fft2(shifted, axes=(1, 2)) / np.fft.fft2(PIXELS, axes=(1, 2)))
    assert np.quantile(np.abs(turn), 0.95) < 0.1
