import pytest
import torch
from torch import nn

from cas_core.engine.device import side_by_side
from cas_core.engine.winograd import quick_convolutions


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (4, 1), (7, 1), (8, 2), (7, 2)])
def test_values_and_gradients_are_those_of_torchs_convolution(side, stride, monkeypatch):
    torch.manual_seed(0)
    conv = nn.Conv2d(96, 10, 3, stride, 1, bias=False).requires_grad_(False)
    maps = torch.randn(3, 96, side, side, requires_grad=True)
    expected = conv(maps)
    slope = torch.randn_like(expected)
    with quick_convolutions(conv), monkeypatch.context() as patch:
        patch.setattr(torch.nn.functional, "conv2d", None)
        found = conv(maps)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
    gradients = (torch.autograd.grad(x, maps, slope)[0] for x in (found, expected))
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=0)
    assert torch.equal(conv(maps), expected)


def test_a_convolution_that_trains_is_left_alone():
    conv, maps = nn.Conv2d(96, 10, 3, 1, 1, bias=False), torch.randn(3, 96, 4, 4)
    with quick_convolutions(conv):
        conv(maps)
        nn.init.zeros_(conv.weight)
        assert not conv(maps).any()


def test_a_convolution_that_may_train_is_tiled_while_it_only_measures(monkeypatch):
    conv, maps = nn.Conv2d(96, 10, 3, 1, 1, bias=False), torch.randn(3, 96, 14, 14)
    expected = conv(maps)
    monkeypatch.setattr(torch.nn.functional, "conv2d", None)
    with torch.no_grad(), quick_convolutions(conv):
        torch.testing.assert_close(conv(maps), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("side", [8, 9, 14, 16, 28])
def test_a_large_map_is_cut_into_tiles(side, monkeypatch):
    torch.manual_seed(0)
    conv = nn.Conv2d(96, 10, 3, 1, 1, bias=False).requires_grad_(False)
    batches = torch.randn(5, 96, side, side).split(3)
    expected = [conv(maps) for maps in batches]
    with quick_convolutions(conv), monkeypatch.context() as patch:
        patch.setattr(torch.nn.functional, "conv2d", None)
        found = [conv(maps) for maps in batches]
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("side", "has_gradient"), [(11, False), (14, True)])
def test_a_map_that_tiles_cannot_serve_takes_torchs_convolution(side, has_gradient):
    conv = nn.Conv2d(96, 10, 3, 1, 1, bias=False).requires_grad_(False)
    maps = torch.randn(2, 96, side, side, requires_grad=has_gradient)
    with quick_convolutions(conv):
        found = conv(maps)
    assert torch.equal(found, conv(maps))


def test_a_wide_network_is_tiled_only_as_far_as_memory_allows(monkeypatch):
    monkeypatch.setattr("cas_core.engine.winograd._MOST_WEIGHTS", 96 * 10 * 9)
    convs = [nn.Conv2d(96, 10, 3, 1, 1, bias=False).requires_grad_(False) for _ in range(2)]
    maps = torch.randn(2, 96, 7, 7)
    with quick_convolutions(*convs):
        tiled, plain = (conv(maps) for conv in convs)
    assert not torch.equal(tiled, convs[0](maps))
    assert torch.equal(plain, convs[1](maps))


def test_batches_that_pass_side_by_side_do_not_share_buffers():
    torch.manual_seed(0)
    conv = nn.Conv2d(96, 96, 3, 1, 1, bias=False).requires_grad_(False)
    maps = torch.randn(32, 96, 28, 28)
    with quick_convolutions(conv):
        found = side_by_side(conv, maps.split(2), at_once=4)
    torch.testing.assert_close(found, conv(maps), atol=1e-3, rtol=0)
