"""The fast path against the general one, and both away from the CPU."""

import copy

import numpy as np
import pytest
import timm
import torch
from torch import nn

from cas_core.extraction import effects
from cas_core.extraction.effects import extract
from cas_core.extraction.folded import Folded
from cas_core.extraction.knockout import logits_without
from cas_core.extraction.measuring import measuring
from cas_core.extraction.outputs import Output
from cas_core.extraction.passes import Pass
from cas_core.extraction.residual import ResidualPass, _Batch
from cas_core.models.backbone import Backbone
from cas_core.models.network import Network
from cas_core.spec.measure import Extraction
from tests.support.networks import CLASSES, images, tiny_network

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def wide_resnet():
    """Wide enough for Winograd's form, with 7 × 7 maps at its last sites."""
    torch.manual_seed(0)
    model = timm.create_model(
        "resnet18", num_classes=0, channels=(4, 4, 16, 96), zero_init_last=False
    )
    network = Network(Backbone(model, "late", 224), CLASSES, 16)
    for tap in network.taps:
        nn.init.normal_(tap.up.weight, std=0.3)
    return network.eval()


def table_of(network, size=32, **settings):
    pictures = images(3, size).to(network.head.weight.device)
    with measuring(network):
        prefixed = network.backbone.prefix(pictures).cpu()
    table, _ = extract(network, lambda k: prefixed[k:], 2, Extraction(k_max=512, **settings))
    return table.nodes + table.edges


def assert_close(actual, expected, tolerance):
    for a, b in zip(actual, expected, strict=True):
        assert np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)


def test_only_plain_resnets_take_the_fast_path():
    names = ("convnet", "resnet", "bottleneck", "seresnet", "vit")
    fast = [name for name in names if Folded.of(tiny_network(name), torch.float32)]
    assert fast == ["convnet", "resnet", "bottleneck"]


@pytest.mark.parametrize("mode", ["exact", "linear"])
def test_the_fast_path_equals_the_general_one(mode, monkeypatch):
    network = wide_resnet()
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


@pytest.mark.parametrize("name", ["vit", "convnext", "wide_resnet"])
def test_no_tensor_is_left_behind_on_another_device(name, monkeypatch):
    """Meta tensors have no values, so every unit is taken to be active."""
    network = (wide_resnet() if name == "wide_resnet" else tiny_network(name)).to("meta")
    units = torch.arange(2, device="meta")
    monkeypatch.setattr(Pass, "_active", lambda *_: (units, units))
    grid = _Batch(units, units.expand(2, 2))
    monkeypatch.setattr(ResidualPass, "_in_batches", lambda self, source, measure: measure(grid))
    fills = [torch.zeros(layer.width, 1, device="meta") for layer in network.layers]
    with measuring(network):
        prefixed = network.backbone.prefix(images(2).to("meta"))
        folded = Folded.of(network, torch.float32)
        arguments = (prefixed, fills, Output(1, margin=True))
        intact = ResidualPass(folded, *arguments) if folded else Pass(network, *arguments)
        results = (*intact.ablate(0, units, units), intact.linear_edges(0, units, units))
    assert [(r.device.type, r.ndim) for r in results] == [("meta", 2), ("meta", 3), ("meta", 3)]


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("mode", ["exact", "linear", "exhaustive"])
@pytest.mark.parametrize("name", ["convnet", "vit", "convnext", "wide_resnet"])
def test_cuda_equals_the_cpu(name, mode):
    network = wide_resnet() if name == "wide_resnet" else tiny_network(name)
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
