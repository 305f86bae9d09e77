import numpy as np
import pytest
import torch
from torch import nn

from cas_core.engine.extraction.effects import extract
from cas_core.engine.networks.hooks import LiveNetwork
from cas_core.errors import CasError
from cas_core.settings.measurements import Extraction
from tests.support.networks import images, tiny_network


@pytest.mark.parametrize("mode", ["exact", "linear"])
def test_hooks_measure_what_the_cut_network_does(mode):
    cut = tiny_network("resnet", ratio=None)
    module = nn.Sequential(cut.backbone.model, cut.head)
    inputs = (images(3) - cut.backbone.mean) / cut.backbone.std
    live = LiveNetwork(module, ["0.layer4.1", "0.layer3", "0.layer4.0"], inputs)
    settings = Extraction(mode=mode, k_max=20)
    actual, _ = extract(live, lambda k: inputs, 1, settings)
    expected, _ = extract(cut, lambda k: cut.backbone.prefix(images(3)), 1, settings)
    assert [layer.site for layer in live.layers] == ["0.layer3", "0.layer4.0", "0.layer4.1"]
    for a, b in zip(actual.nodes + actual.edges, expected.nodes + expected.edges, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-4)
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())


def test_the_module_is_left_unchanged():
    module = nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7), nn.Dropout().eval(), nn.Linear(7, 3))
    inputs = torch.randn(4, 5)
    table, _ = extract(LiveNetwork(module, ["0", "1"], inputs), lambda k: inputs, 1, Extraction())
    assert table.edges[0].shape == (4, 1, 7, 7)
    assert [part.training for part in module] == [True, True, False, True]
    assert not module[1].running_mean.any()


@pytest.mark.parametrize(
    ("sites", "tail", "message"),
    [
        (["9"], [], "Unknown site"),
        ([], [], "at least one"),
        (["1"], [], "runs 2 times"),
        (["4"], [], "does not come before"),
        (["0"], [nn.Tanh()], "must end in a linear layer"),
    ],
)
def test_unusable_sites_are_refused(sites, tail, message):
    relu = nn.ReLU()
    module = nn.Sequential(nn.Linear(5, 7), relu, nn.Linear(7, 7), relu, nn.Linear(7, 3), *tail)
    with pytest.raises(CasError, match=message):
        LiveNetwork(module, sites, torch.randn(2, 5))


def test_sites_on_parallel_branches_have_no_edges():
    class Parallel(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right, self.out = nn.Linear(5, 7), nn.Linear(5, 7), nn.Linear(7, 3)

        def forward(self, x):
            return self.out(self.left(x) + self.right(x))

    inputs = torch.randn(4, 5)
    for module in (Parallel(), Parallel().requires_grad_(False)):
        network = LiveNetwork(module, ["left", "right"], inputs)
        table, _ = extract(network, lambda k: inputs, 1, Extraction(mode="linear"))
        assert table.nodes[0].all() and not table.edges[0].any()
