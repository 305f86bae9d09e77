import copy

import pytest
import torch

from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.network import Network
from tests.support.networks import CLASSES, SIZE, images, tiny_model, tiny_network


def take_a_step(network):
    optimizer = torch.optim.SGD([p for p in network.parameters() if p.requires_grad], 0.1)
    network.train()(network.backbone.prefix(images(4))).square().mean().backward()
    optimizer.step()


@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_new_adapters_change_nothing(name):
    backbone = Backbone(tiny_model(name), "late", SIZE)
    features = Network(backbone, CLASSES, 4).features(backbone.prefix(images(2)))
    torch.testing.assert_close(features, backbone(images(2)))


@pytest.mark.parametrize("ratio", [4, None])
def test_own_state_is_all_that_training_changes(ratio):
    network = tiny_network("resnet", ratio=ratio, feature_width=7)
    fresh = copy.deepcopy(network)
    before = network.own_state()
    take_a_step(network)
    after, old = network.state_dict(), fresh.state_dict()
    assert {key for key in after if not torch.equal(after[key], old[key])} == set(before)
    fresh.load_own_state(network.own_state())
    logits = [net.eval()(net.backbone.prefix(images(2))) for net in (fresh, network)]
    assert torch.equal(*logits)


def test_dropout_acts_only_in_training():
    network = tiny_network("vit", dropout=0.5)
    prefixed = network.backbone.prefix(images(2))
    assert network.features(prefixed).all()
    assert not network.train().features(prefixed).all()


def test_a_vit_has_heads_before_neurons_at_each_site():
    assert [(kind, width) for _, kind, width in tiny_network("vit").layers] == [
        ("head", 3),
        ("neuron", 6),
    ] * 3
    assert {layer.kind for layer in tiny_network("vit", ratio=None).layers} == {"channel"}
