import pytest
import torch
from torch import nn

from cas_core.engine.extraction.convolutions import Convolution, project
from cas_core.engine.winograd import Scratch


def layer(kernel=3, stride=1, dilation=1, groups=1):
    torch.manual_seed(0)
    padding = dilation * (kernel // 2)
    conv = nn.Conv2d(96, 10, kernel, stride, padding, dilation, groups, bias=False)
    norm = nn.BatchNorm2d(10).eval()
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return conv, norm


def positions_first(maps):
    return maps.permute(2, 3, 0, 1, 4).contiguous()


def linear_part(conv, norm, maps):
    x = maps.flatten(0, 1).permute(0, 3, 1, 2)
    return (norm(conv(x)) - norm(conv(0 * x))).permute(2, 3, 0, 1).unflatten(2, maps.shape[:2])


@pytest.mark.parametrize(
    "size", [(1, 1), (2, 2), (4, 4), (7, 7), (8, 8), (11, 11), (14, 14), (21, 14)]
)
@pytest.mark.parametrize(
    "shape",
    [{}, {"kernel": 1}, {"kernel": 1, "stride": 2}, {"stride": 2}, {"dilation": 2}, {"groups": 2}],
)
@torch.no_grad()
def test_equals_torchs_convolution(size, shape):
    parts, maps = layer(**shape), torch.randn(2, 3, *size, 96)
    convolution = Convolution(*parts, Scratch(torch.float32), "result")
    expected = linear_part(*parts, maps)
    convolution(positions_first(maps)).fill_(torch.nan)  # what a batch leaves must not matter
    torch.testing.assert_close(convolution(positions_first(maps)), expected, atol=3e-4, rtol=0)
    onto = torch.ones(expected.shape)
    convolution(positions_first(maps), onto)
    torch.testing.assert_close(onto, expected + 1, atol=3e-4, rtol=0)


@pytest.mark.parametrize("shape", [{}, {"stride": 2}, {"kernel": 1, "stride": 2}, {"dilation": 2}])
@torch.no_grad()
def test_a_rank_one_input_needs_only_the_responses(shape):
    parts, amounts, directions = layer(**shape), torch.randn(2, 3, 7, 5), torch.randn(3, 96)
    convolution = Convolution(*parts, Scratch(torch.float32), "result")
    responses = convolution.responses(directions).expand(2, -1, -1, -1)
    result = convolution.of_rank_one(amounts, responses)
    expected = linear_part(*parts, amounts[..., None] * directions[:, None, None])
    torch.testing.assert_close(result, expected, atol=2e-5, rtol=0)
    onto = torch.ones(expected.shape)
    convolution.of_rank_one(amounts, responses, onto)
    torch.testing.assert_close(onto, expected + 1, atol=2e-5, rtol=0)


def test_skipping_closed_channels_changes_nothing():
    torch.manual_seed(0)
    difference = torch.randn(5, 2, 23, 700) * (torch.rand(5, 2, 1, 700) < 0.1)
    difference[1, 0] = 0
    difference[1, 0, :2, 3] = torch.tensor([-1.0, 1.0])
    difference[2, 1] = 0
    weight = torch.randn(700, 500)
    expected = difference @ weight
    weight[~difference.flatten(0, 2).any(0)] = torch.nan  # shows in a dense product
    result = project(difference, weight, torch.empty_like(expected))
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=0)
