import pytest
import torch
from torch import nn

from cas_core.extraction.convolutions import Convolution


def layer(kernel=3, stride=1, dilation=1, groups=1):
    torch.manual_seed(0)
    padding = dilation * (kernel // 2)
    conv = nn.Conv2d(96, 10, kernel, stride, padding, dilation, groups, bias=False)
    norm = nn.BatchNorm2d(10).eval()
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return conv, norm


def linear_part(conv, norm, maps):
    x = maps.flatten(0, 1).permute(0, 3, 1, 2)
    return (norm(conv(x)) - norm(conv(0 * x))).permute(0, 2, 3, 1).unflatten(0, maps.shape[:2])


@pytest.mark.parametrize("size", [1, 2, 4, 7, 8, 11, 14])
@pytest.mark.parametrize(
    "shape", [{}, {"kernel": 1}, {"stride": 2}, {"dilation": 2}, {"groups": 2}]
)
@torch.no_grad()
def test_equals_torchs_convolution(size, shape):
    parts, maps = layer(**shape), torch.randn(2, 3, size, size, 96)
    result = Convolution(*parts, torch.float32)(maps)
    torch.testing.assert_close(result, linear_part(*parts, maps), atol=3e-4, rtol=0)


@pytest.mark.parametrize("shape", [{}, {"stride": 2}, {"kernel": 1, "stride": 2}, {"dilation": 2}])
@torch.no_grad()
def test_a_rank_one_input_needs_only_the_responses(shape):
    parts, amounts, directions = layer(**shape), torch.randn(2, 3, 7, 5), torch.randn(3, 96)
    convolution = Convolution(*parts, torch.float32)
    result = convolution.of_rank_one(
        amounts, convolution.responses(directions).expand(2, -1, -1, -1)
    )
    expected = linear_part(*parts, amounts[..., None] * directions[:, None, None])
    torch.testing.assert_close(result, expected, atol=2e-5, rtol=0)
