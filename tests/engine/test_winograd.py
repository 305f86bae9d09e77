import pytest
import torch
from torch import nn

from cas_core.engine.winograd import quick_convolutions


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (4, 1), (7, 1), (8, 2), (7, 2), (14, 2)])
def test_values_and_gradients_are_those_of_torchs_convolution(side, stride, monkeypatch):
    torch.manual_seed(0)
    conv = nn.Conv2d(96, 10, 3, stride, 1, bias=False).requires_grad_(False)
    maps = torch.randn(3, 96, side, side, requires_grad=True)
    expected = conv(maps)
    slope = torch.randn_like(expected)
    with quick_convolutions([conv]), monkeypatch.context() as patch:
        patch.setattr(torch.nn.functional, "conv2d", None)
        found = conv(maps)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
    gradients = (torch.autograd.grad(x, maps, slope)[0] for x in (found, expected))
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=0)
    assert torch.equal(conv(maps), expected)


def test_a_convolution_that_trains_is_left_alone():
    conv, maps = nn.Conv2d(96, 10, 3, 1, 1, bias=False), torch.randn(3, 96, 4, 4)
    with quick_convolutions([conv]):
        conv(maps)
        nn.init.zeros_(conv.weight)
        assert not conv(maps).any()
