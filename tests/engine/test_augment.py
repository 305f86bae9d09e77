import numpy as np
import pytest
import torch

from cas_core.engine.augment import augment
from cas_core.settings.models import Recipe

NOTHING = Recipe(smallest_crop=1, flip=False, jitter=0)
RAMP = torch.linspace(0, 1, 32).expand(200, 3, 32, 32)


def variants(images, **settings):
    return augment(images, NOTHING.replace(**settings), np.random.default_rng(0))


def test_with_everything_off_an_image_is_unchanged():
    images = torch.rand(5, 3, 7, 11, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(variants(images), images)


@pytest.mark.parametrize(("flip", "share"), [(False, 0), (True, 0.5)])
def test_half_of_a_batch_is_mirrored_or_none(flip, share):
    result = variants(RAMP, flip=flip, smallest_crop=0.7)
    mirrored = result[:, 0, 0, 0] > result[:, 0, 0, -1]
    assert mirrored.float().mean() == pytest.approx(share, rel=0.2)


def test_crops_lie_within_the_image_and_cover_the_stated_areas():
    result = variants(torch.stack([RAMP[:, 0], RAMP[:, 0].mT, RAMP[:, 0]], 1), smallest_crop=0.5)
    assert (result[:, 0].diff(dim=2) > -1e-6).all()  # beyond the border, the ramp would turn back
    area = (result[:, 0, 0, -1] - result[:, 0, 0, 0]) * (result[:, 1, -1, 0] - result[:, 1, 0, 0])
    assert area.min() == pytest.approx(0.5, abs=0.03)
    assert area.max() == pytest.approx(1, abs=0.03)


def test_jitter_turns_colours_but_leaves_grey_grey():
    grey = variants(RAMP, jitter=0.4)
    torch.testing.assert_close(grey[:, 0], grey[:, 2])
    red = variants(torch.tensor([0.9, 0.1, 0.1]).view(1, 3, 1, 1).expand(200, 3, 4, 4), jitter=0.4)
    assert set(red[:, :, 0, 0].argmax(1).tolist()) == {0, 1, 2}
    assert 0 <= red.min() <= red.max() <= 1


def test_greyscale_takes_the_colour_of_its_share_of_images_and_changes_no_other():
    images = torch.rand(200, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    plain, some = (variants(images, jitter=0.2, greyscale=share) for share in (0, 0.25))
    grey = (some[:, 0] == some[:, 2]).flatten(1).all(1)
    assert grey.float().mean() == pytest.approx(0.25, abs=0.07)
    assert torch.equal(some[~grey], plain[~grey])
