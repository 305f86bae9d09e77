"""Maps against captum, against ablation, and on a toy set whose objects lie in known places."""

import copy

import numpy as np
import pytest
import torch
from captum.attr import LayerGradCam, LayerGradientXActivation
from torch import nn

from cas_core.attention.maps import gap, overlap
from cas_core.engine.extraction.maps import deletion, enlarged, grad_cam, layer_cam, unit_maps
from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.hooks import LiveNetwork
from cas_core.engine.networks.network import Network
from cas_core.errors import CasError
from cas_core.settings.tasks import DELETED
from cas_core.study.effects import Unit
from tests.support.networks import CLASSES, TINY_MODELS, images, tiny_model, tiny_network

TOKEN_FAMILIES = {"vit", "vit_pooled", "vit_parallel", "dinov2", "deit", "mixer"}


def marked(network, *units):
    marks = [np.zeros((CLASSES, layer.width), bool) for layer in network.layers]
    for layer, number in units:
        marks[layer][:, number] = True
    return marks


def close(found, wanted):
    assert np.abs(wanted).max() > 0
    np.testing.assert_allclose(found, wanted, atol=2e-4 * np.abs(wanted).max())


def whole(network):
    return lambda batch: network(network.backbone.prefix(batch))


def every_grad_cam(network, prefixed):
    return np.stack([grad_cam(network, prefixed, k).maps for k in range(CLASSES)])


def captums(forward, layer, batch):
    oracle = LayerGradCam(forward, layer)
    maps = [oracle.attribute(batch, k, relu_attributions=True)[:, 0] for k in range(CLASSES)]
    return torch.stack(maps).detach().numpy()


def captums_on_tokens(forward, layer, batch, skipped):
    """captum's Grad-CAM wants channels first, so it is given the layer's patches that way."""
    probe = nn.Identity()

    def through_probe(_, __, tokens):
        return torch.cat([tokens[:, :skipped], probe(tokens[:, skipped:].mT).mT], 1)

    with layer.register_forward_hook(through_probe):
        return captums(forward, probe, batch).reshape(CLASSES, -1, 4, 4)


@pytest.mark.parametrize(
    ("name", "ratio"), [*((name, 4) for name in TINY_MODELS), ("resnet", None), ("vit", None)]
)
def test_every_family_has_maps_of_the_network_and_of_each_layer(name, ratio):
    size = 32 if name in TOKEN_FAMILIES else 64
    network = tiny_network(name, ratio=ratio, size=size)
    prefixed = network.backbone.prefix(images(2, size)).detach()
    found = [grad_cam(network, prefixed, cls) for cls in range(CLASSES)]
    side = 4 if name in TOKEN_FAMILIES else {"convnet": 8, "vgg": 8}.get(name, 2)
    assert found[0].maps.shape == (2, side, side)
    assert min(each.maps.min() for each in found) >= 0 < max(each.maps.max() for each in found)
    close(found[0].probabilities, network(prefixed).softmax(1).detach().numpy())

    last = len(network.layers) - 1
    for layer in (0, last):
        units = [(layer, number) for number in range(network.layers[layer].width)]
        maps = unit_maps(network, prefixed, marked(network, *units), 0).maps
        assert maps.shape[1] == maps.shape[2] > 1 and maps.std(axis=(1, 2)).all()
    assert all(weight.grad is None for weight in network.parameters())


@pytest.mark.parametrize("name", ["resnet", "vgg", "mobilenet_v2", "convnext"])
def test_grad_cam_of_a_convolutional_network_is_captums(name):
    network, batch = tiny_network(name, size=64), images(3, 64)
    probe, neck = nn.Identity(), network.backbone.neck
    found = every_grad_cam(network, network.backbone.prefix(batch))
    network.backbone.neck = lambda stream: neck(probe(stream))
    close(found, captums(whole(network), probe, batch))


@pytest.mark.parametrize("ratio", [4, None])
@pytest.mark.parametrize(("name", "skipped"), [("vit", 1), ("deit", 2), ("dinov2", 5)])
def test_grad_cam_behind_class_and_register_tokens_is_captums(name, skipped, ratio):
    network, batch = tiny_network(name, ratio=ratio), images(3)
    found = every_grad_cam(network, network.backbone.prefix(batch))
    norm = network.backbone.model.blocks[-1].norm1
    close(found, captums_on_tokens(whole(network), norm, batch, skipped))


def test_a_map_against_a_rival_is_that_of_a_head_that_subtracts_it():
    network, batch = tiny_network("resnet", size=64), images(3, 64)
    prefixed, subtracting = network.backbone.prefix(batch), copy.deepcopy(network)
    subtracting.head.weight.data[0] -= network.head.weight.data[2]
    close(grad_cam(network, prefixed, 0, rival=2).maps, grad_cam(subtracting, prefixed, 0).maps)
    close(layer_cam(network, batch, 0, rival=2).maps, layer_cam(subtracting, batch, 0).maps)
    for cls in (None, 2):
        plain = grad_cam(network, prefixed, cls).maps
        np.testing.assert_array_equal(grad_cam(network, prefixed, cls, rival=2).maps, plain)


def test_a_live_transformer_is_explained_where_its_patches_still_count():
    model, batch = tiny_model("dinov2"), images(2)
    model.reset_classifier(CLASSES)
    found = every_grad_cam(LiveNetwork(model, ["blocks.3", "blocks.4"], batch), batch)
    close(found, captums_on_tokens(model, model.blocks[-1].norm1, batch, 5))


def test_a_live_module_may_take_oblong_images_and_end_in_a_vector_site():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 5, 4, 4), nn.Tanh(), nn.Flatten(), nn.Linear(105, 7), nn.Linear(7, CLASSES)
    )
    batch = torch.rand(2, 3, 12, 28)
    network = LiveNetwork(model, ["1", "3"], batch)
    close(every_grad_cam(network, batch), captums(model, model[1], batch))
    channels = LayerGradientXActivation(model, model[1]).attribute(batch, 0).detach().numpy()
    close(unit_maps(network, batch, marked(network, (0, 3)), 0).maps, channels[:, 3])


@pytest.mark.parametrize(("name", "ratio"), [("resnet", 4), ("resnet", None), ("mixer", 4)])
def test_a_circuits_map_sums_to_what_turning_its_units_down_costs(name, ratio):
    size = 32 if name == "mixer" else 64
    network = tiny_network(name, ratio=ratio, size=size).double()
    prefixed = network.backbone.prefix(images(3, size).double()).detach()
    marks = marked(network, Unit(0, 1), Unit(0, 2), Unit(1, 0), Unit(2, 3))

    def turned_down(layer, units):
        return units * (1 - 1e-6 * torch.tensor(marks[layer][0]).double()[:, None])

    cost = (network(prefixed) - network(prefixed, turned_down))[:, 1] / 1e-6
    close(unit_maps(network, prefixed, marks, 1).maps.sum(axis=(1, 2)), cost.detach().numpy())


def test_each_image_is_explained_by_its_own_predicted_class_and_that_classs_units():
    network = tiny_network("resnet", size=64)
    prefixed = network.backbone.prefix(images(6, 64))
    network.head.bias.data -= network(prefixed).mean(0).detach()
    marks = marked(network)
    marks[2][range(CLASSES), range(CLASSES)] = True
    found = unit_maps(network, prefixed, marks)
    assert len(set(found.explained)) > 1
    assert (found.explained == network(prefixed).argmax(1).numpy()).all()
    alone = [
        unit_maps(network, prefixed[[row]], marked(network, (2, cls)), int(cls)).maps[0]
        for row, cls in enumerate(found.explained)
    ]
    close(found.maps, alone)


def test_an_empty_circuit_has_a_blank_map_and_another_learners_is_refused():
    network = tiny_network("vit")
    prefixed = network.backbone.prefix(images(2))
    assert not unit_maps(network, prefixed, marked(network)).maps.any()
    with pytest.raises(CasError, match="not measured on this model"):
        unit_maps(network, prefixed, marked(tiny_network("vit", ratio=2)))


def toy_set(count, seed):
    """A square in the colour of its class, in one of the 4 × 4 cells of a noisy image."""
    rng = np.random.default_rng(seed)
    labels, cells = rng.integers(CLASSES, size=count), rng.integers(16, size=count)
    batch = 0.3 + 0.4 * images(count, seed=seed)
    inside = torch.zeros(count, 32, 32, dtype=torch.bool)
    for image, where, label, cell in zip(batch, inside, labels, cells, strict=True):
        where[8 * (cell // 4) :, 8 * (cell % 4) :][:8, :8] = True
        image[:, where] = torch.eye(3)[label, :, None]
    return batch, torch.tensor(labels), inside


@pytest.fixture(scope="module", params=["convnet", "vit"])
def toy_learner(request):
    torch.manual_seed(0)
    network = Network(Backbone(TINY_MODELS[request.param](), "late", 32), CLASSES, ratio=None)
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    for step in range(40):
        batch, labels, _ = toy_set(24, seed=10 + step)
        optimizer.zero_grad()
        nn.functional.cross_entropy(whole(network)(batch), labels).backward()
        optimizer.step()
    return network.eval()


def peaks_inside(maps, inside):
    peaks = enlarged(torch.tensor(maps), inside.shape[1:]).flatten(1).argmax(1, keepdim=True)
    return inside.flatten(1).gather(1, peaks).float().mean()


def test_maps_find_the_object_and_change_with_a_randomised_head(toy_learner):
    batch, labels, inside = toy_set(32, seed=1)
    prefixed = toy_learner.backbone.prefix(batch)
    found = grad_cam(toy_learner, prefixed)
    assert (found.explained == labels.numpy()).mean() > 0.9
    assert peaks_inside(found.maps, inside) > 0.8  # by chance, one in 16

    everything = [np.ones_like(marks) for marks in marked(toy_learner)]
    assert peaks_inside(unit_maps(toy_learner, prefixed, everything).maps, inside) > 0.8

    randomised = copy.deepcopy(toy_learner)
    torch.manual_seed(0)
    randomised.head.reset_parameters()
    others = every_grad_cam(randomised, prefixed)[found.explained, range(32)]
    assert np.mean(list(map(overlap, found.maps, others))) < 0.6


def test_true_maps_are_faithful_and_misplaced_ones_are_not(toy_learner):
    batch = toy_set(12, seed=2)[0]
    found = grad_cam(toy_learner, toy_learner.backbone.prefix(batch))

    def lead(maps):
        by_map, by_chance = deletion(whole(toy_learner), batch, found._replace(maps=maps)).areas
        return gap(by_chance - by_map)

    true, upside_down = lead(found.maps), lead(-found.maps)
    assert true.clear and true.mean > 0 > upside_down.mean


def test_deletion_removes_the_stated_share_from_the_top_of_the_map_down():
    batch, shown = images(1, 20), []
    slope = np.arange(400, dtype=np.float32).reshape(1, 20, 20)
    attention = grad_cam(net := tiny_network("convnet"), net.backbone.prefix(batch))

    def classify(seen):
        shown.append(seen)
        return seen.flatten(2)[:, :, -1]

    curves = deletion(classify, batch, attention._replace(maps=slope))
    mean = batch.mean((2, 3), keepdim=True)
    for share, value in zip(DELETED, curves.by_map[0], strict=True):
        wanted = torch.where(torch.tensor(slope >= 400 - round(400 * share)), mean, batch)
        assert any(torch.equal(wanted, seen) for seen in shown)
        assert value == pytest.approx(
            wanted[0, :, -1, -1].softmax(0)[attention.explained[0]].item()
        )
    changed = {round((seen != batch).any(1).float().mean().item(), 3) for seen in shown}
    assert changed == set(DELETED)
