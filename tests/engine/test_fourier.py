import numpy as np
import pytest
import torch

from cas_core.engine.augment import draw_partners, intervene, mix_amplitude
from cas_core.errors import CasError
from cas_core.settings.models import Cirl

IMAGES, PARTNERS = torch.tensor(np.random.default_rng(0).random((2, 5, 3, 8, 11)))


def test_a_share_of_zero_returns_the_image():
    torch.testing.assert_close(mix_amplitude(IMAGES, PARTNERS, 0.0), IMAGES)
    mixed = intervene(IMAGES, PARTNERS, Cirl(eta=0), np.random.default_rng(0))
    torch.testing.assert_close(mixed, IMAGES)


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_the_phase_is_kept_and_the_amplitude_mixed(share):
    own, other = np.fft.fft2(IMAGES.numpy()), np.fft.fft2(PARTNERS.numpy())
    mixed = np.fft.fft2(mix_amplitude(IMAGES, PARTNERS, share).numpy())
    np.testing.assert_allclose(mixed / abs(mixed), own / abs(own), atol=1e-9)
    np.testing.assert_allclose(abs(mixed), (1 - share) * abs(own) + share * abs(other))


def test_each_image_draws_its_own_share_up_to_eta():
    black, white = torch.zeros(300, 3, 2, 2), torch.ones(300, 3, 2, 2)
    shares = intervene(black, white, Cirl(eta=0.4), np.random.default_rng(0))[:, 0, 0, 0]
    quantiles = np.quantile(shares.numpy(), [0, 0.5, 1])
    np.testing.assert_allclose(quantiles, [0, 0.2, 0.4], atol=0.03)


@pytest.mark.parametrize(
    ("rule", "same"), [("any", {True, False}), ("same_domain", {True}), ("other_domain", {False})]
)
def test_partners_follow_their_rule(rule, same):
    domains, candidates = np.tile(["a", "b", "c"], 20), np.repeat(["c", "a", "b"], 7)
    partners = draw_partners(domains, candidates, rule, np.random.default_rng(0))
    assert set(candidates[partners] == domains) == same


def test_one_source_has_no_partner_in_another_domain():
    with pytest.raises(CasError, match="one source"):
        draw_partners(np.zeros(3), np.zeros(3), "other_domain", np.random.default_rng(0))
