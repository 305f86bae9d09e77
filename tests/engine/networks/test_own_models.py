"""Modules as people write them, each against itself."""

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

from cas_core.engine.networks.architectures import given_factory
from cas_core.errors import CasError
from cas_core.settings.models import Build
from tests.support.libraries import added, assert_can_be_measured, assert_same_probabilities, varied

SIZE = 64


def body():
    return timm.create_model("test_resnet", num_classes=0)


class LowRank(nn.Linear):
    def __init__(self, *widths):
        super().__init__(*widths)
        self.down = nn.Parameter(torch.randn(widths[0], 2) / 4)
        self.up = nn.Parameter(torch.zeros(2, widths[1]))

    def forward(self, x):
        return super().forward(x) + x @ self.down @ self.up


def lora_vit():
    model = timm.create_model("test_vit", num_classes=3, img_size=SIZE)
    for block in model.blocks:
        block.attn.qkv = LowRank(64, 192)
    model.head = LowRank(64, 3)
    return model


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.model, self.out = body(), nn.Linear(96, 3)

    def forward(self, x):
        with torch.no_grad():
            features = self.model(x)
        return {"features": features, "logits": self.out(F.normalize(features)) / 0.1}


class TwoStreams(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse, self.out = body(), body(), nn.Linear(192, 3)

    def forward(self, x):
        return self.out(torch.cat([self.fine(x), self.coarse(F.avg_pool2d(x, 2))], 1))


def plain_stack():
    stages = [(nn.Conv2d(i, o, 3, 2), nn.ReLU(inplace=True)) for i, o in [(3, 6), (6, 7), (7, 9)]]
    head = nn.Flatten(), nn.Linear(9 * 49, 11), nn.ReLU(), nn.Dropout(), nn.Linear(11, 3)
    return nn.Sequential(*(part for stage in stages for part in stage), *head, nn.LogSoftmax(1))


def read(factory, tmp_path):
    torch.manual_seed(0)
    model = varied(factory())
    torch.save(model.state_dict(), tmp_path / "own.pt")
    with given_factory(factory):
        return model, *added(tmp_path / "own.pt", factory=Build(factory="f.py:f"), image_size=SIZE)


@pytest.mark.parametrize("factory", [lora_vit, Probe, TwoStreams, plain_stack])
def test_it_keeps_its_probabilities_and_can_be_measured(factory, tmp_path):
    model, network, found = read(factory, tmp_path)
    theirs = (lambda x: model(x)["logits"]) if factory is Probe else model
    assert_same_probabilities(network, theirs, (found.mean, found.std), SIZE)
    assert_can_be_measured(network, SIZE)
    assert bool(network.backbone.sites) == (factory is not TwoStreams)


def test_a_head_that_is_not_linear_is_refused(tmp_path):
    with pytest.raises(CasError, match="must end in a linear layer"):
        read(lambda: nn.Sequential(body(), nn.Linear(96, 3), nn.ReLU()), tmp_path)


@pytest.mark.acceptance
@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("efficientnet_b0", "efficientnet_b0"),
        ("mobilenet_v3_small", "mobilenetv3_small_100"),
        ("regnet_y_400mf", "regnety_004"),
        ("shufflenet_v2_x0_5", "torchvision:shufflenet_v2_x0_5"),
        ("densenet121", "densenet121"),
    ],
)
def test_torchvisions_own_architectures(name, typed, tmp_path):
    torch.manual_seed(0)
    model = varied(torchvision.models.get_model(name, num_classes=3))
    torch.save(model.state_dict(), tmp_path / "saved.pt")
    network, found = added(tmp_path / "saved.pt", backbone=typed, image_size=SIZE)
    assert_same_probabilities(network, model, (found.mean, found.std), SIZE)
    assert_can_be_measured(network, SIZE)
