"""The fast path against the general one, and both on CUDA."""

import copy

import numpy as np
import pytest
import torch

from cas_core.engine.extraction import effects
from cas_core.engine.extraction.knockout import logits_without
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.extraction.residual import Folded
from tests.support.effects import assert_close, table_of, wide_resnet
from tests.support.networks import images, tiny_network

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def test_only_plain_resnets_take_the_fast_path():
    names = ("convnet", "resnet", "bottleneck", "seresnet", "vit")
    fast = [name for name in names if Folded.of(tiny_network(name), torch.float32)]
    assert fast == ["convnet", "resnet", "bottleneck"]


@pytest.mark.parametrize(
    ("sites", "mode"), [("late", "exact"), ("late", "linear"), ("spread", "exact")]
)
def test_the_fast_path_equals_the_general_one(sites, mode, monkeypatch):
    network = wide_resnet(sites)
    fast = table_of(network, 224, mode=mode)
    monkeypatch.setattr(Folded, "of", lambda *_: None)
    assert_close(fast, table_of(network, 224, mode=mode), 1e-3)


# The ViT's forward pass is rounded too, and among so few positions one ReLU that flips shows.
@pytest.mark.parametrize(
    ("family", "mode", "tolerance"),
    [("bottleneck", "exact", 0.02), ("bottleneck", "linear", 0.02), ("vit", "linear", 0.1)],
)
def test_bfloat16_stays_close(family, mode, tolerance, monkeypatch):
    network = tiny_network(family)
    monkeypatch.setattr(effects, "has_bfloat16", lambda _: True)
    rough, fine = table_of(network, mode=mode, precision="bfloat16"), table_of(network, mode=mode)
    assert_close(rough, fine, tolerance)
    assert not all(map(np.array_equal, rough, fine))


@pytest.mark.parametrize(("flag", "on"), [("allow_tf32", True), ("fp32_precision", "tf32")])
def test_tf32_is_off_only_while_measuring_however_it_was_set(flag, on, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(lambda: setattr(matmul, "allow_tf32", False))
    setattr(matmul, flag, on)
    with measuring(tiny_network("resnet")):
        assert matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert getattr(matmul, flag) == on
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("mode", ["exact", "linear", "exhaustive"])
@pytest.mark.parametrize("name", ["convnet", "vit", "convnext", "wide_resnet"])
def test_cuda_equals_the_cpu(name, mode):
    network = wide_resnet("spread") if name == "wide_resnet" else tiny_network(name)
    settings = {"size": network.backbone.input_size, "mode": mode, "effect": "margin"}
    on_cuda = table_of(copy.deepcopy(network).cuda(), **settings)
    assert_close(on_cuda, table_of(network, **settings), 2e-3)


@pytest.mark.gpu
@needs_cuda
def test_bfloat16_on_cuda_stays_within_two_percent():
    network = tiny_network("bottleneck").cuda()
    assert_close(table_of(network, precision="bfloat16"), table_of(network), 0.02)


@pytest.mark.gpu
@needs_cuda
def test_knock_outs_on_cuda_equal_the_cpus():
    network = tiny_network("vit")
    prefixed, units = network.backbone.prefix(images(3)), [(0, 1), (3, 2)]
    expected = logits_without(network, prefixed, units)
    np.testing.assert_allclose(logits_without(network.cuda(), prefixed, units), expected, atol=1e-4)
