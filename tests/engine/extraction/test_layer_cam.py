"""The fine map against a plain implementation that is told its layers, and on a planted mark."""

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

from cas_core.engine.extraction.maps import LEAST_ROWS, grad_cam, layer_cam
from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.network import Network
from tests.support.networks import CLASSES, TINY_MODELS, images, tiny_network


def plain(network, batch, classes, layer, arrange=lambda x: x):
    """One image at a time. `arrange` turns the layer's output into [1, channels, h, w]."""
    maps, kept = [], []
    for image, cls in zip(batch, classes, strict=True):
        with layer.register_forward_hook(lambda _, __, output: kept.append(output)):
            logit = network(network.backbone.prefix(image[None].requires_grad_()))[0, cls]
        (slopes,) = torch.autograd.grad(logit, kept[-1])
        pairs = zip(arrange(kept[-1])[0], arrange(slopes)[0], strict=True)
        detail = sum(values * slope.clamp(min=0) for values, slope in pairs).clamp(min=0)
        coarse = grad_cam(network, network.backbone.prefix(image[None]).detach(), int(cls)).maps
        region = F.interpolate(torch.tensor(coarse)[None], detail.shape, mode="bilinear")[0, 0]
        maps.append((detail * region).sqrt().detach().numpy())
    return np.array(maps)


def close(found, wanted):
    """As squares, since a root magnifies the rounding near zero."""
    assert wanted.max() > 0
    np.testing.assert_allclose(found**2, wanted**2, atol=1e-3 * wanted.max() ** 2)


@pytest.mark.parametrize(
    ("name", "size", "ratio", "layer"),
    [
        ("convnet", 32, 4, lambda model: model.stem[0][-1]),
        ("resnet", 128, 4, lambda model: model.layer2[-1]),
        ("resnet", 128, None, lambda model: model.layer2[-1]),
        ("resnet", 224, 4, lambda model: model.layer3[-1]),
        # layer3 begins with a branch of the same resolution.
        ("bottleneck", 128, 4, lambda model: model.layer2[-1]),
        # The norm before the next stage's convolution.
        ("convnext", 128, 4, lambda model: model.stages[2].downsample[0]),
    ],
)
def test_it_is_drawn_at_the_end_of_the_last_stage_with_14_rows(name, size, ratio, layer):
    network, batch = tiny_network(name, ratio=ratio, size=size), images(2, size)
    end = layer(network.backbone.model)
    found = np.stack([layer_cam(network, batch, cls).maps for cls in range(CLASSES)])
    close(found, np.stack([plain(network, batch, [cls] * 2, end) for cls in range(CLASSES)]))
    assert all(weight.grad is None for weight in network.parameters())


def test_a_model_with_no_layout_and_its_channels_last():
    torch.manual_seed(0)
    shape = {"embed_dim": 6, "depths": (1, 1, 2, 1), "num_heads": (1,) * 4, "window_size": 4}
    model = timm.create_model("swin_tiny_patch4_window7_224", num_classes=0, img_size=128, **shape)
    network, batch = Network(Backbone(model, "late", 128), CLASSES, 4).eval(), images(2, 128)
    found, probe = layer_cam(network, batch), nn.Identity()

    def first_real(_, __, output):  # the later segments call this block again, with zeros
        return probe(output) if output.requires_grad else output

    with model.layers[1].blocks[-1].register_forward_hook(first_real):
        close(found.maps, plain(network, batch, found.explained, probe, lambda x: x.movedim(3, 1)))


def test_a_vits_map_interleaves_those_of_moved_copies_for_the_unmoved_images_class():
    network, batch = tiny_network("dinov2"), images(3)
    network.head.bias.data -= network(network.backbone.prefix(batch)).mean(0).detach()
    found, coarse = layer_cam(network, batch), grad_cam(network, network.backbone.prefix(batch))
    assert len(set(found.explained)) > 1 and (found.explained == coarse.explained).all()
    np.testing.assert_allclose(found.probabilities, coarse.probabilities, atol=1e-5)

    def patches(tokens):
        return tokens[:, 5:].mT.unflatten(2, (4, 4))

    norm, padded = network.backbone.model.blocks[-1].norm1, F.pad(batch, (3,) * 4, "replicate")
    wanted = np.zeros((3, 16, 16))
    for row, column in np.ndindex(4, 4):  # an 8 px patch has cells at -3, -1, 1 and 3 px
        moved = padded[:, :, 2 * row :, 2 * column :][:, :, :32, :32]
        wanted[:, row::4, column::4] = plain(network, moved, found.explained, norm, patches)
    close(found.maps, wanted)


@pytest.mark.parametrize("name", TINY_MODELS)
def test_every_family_gets_14_rows(name):
    network = tiny_network(name, size=64 if "net" in name or "conv" in name else 32)
    maps = layer_cam(network, images(2, network.backbone.input_size)).maps
    assert LEAST_ROWS <= maps.shape[1] == maps.shape[2] < 2 * LEAST_ROWS
    assert maps.min() >= 0 and np.isfinite(maps).all()


def marked_images(count, seed):
    """A mark of 4 × 4 px in the colour of its class, anywhere in a noisy image."""
    rng = np.random.default_rng(seed)
    labels, corners = rng.integers(CLASSES, size=count), rng.integers(29, size=(count, 2))
    batch = 0.4 + 0.2 * images(count, seed=seed)
    for image, label, (top, left) in zip(batch, labels, corners, strict=True):
        image[:, top : top + 4, left : left + 4] = torch.eye(3)[label, :, None, None]
    return batch, torch.tensor(labels), corners + 2


def test_it_finds_a_small_mark_more_closely_than_grad_cam():
    torch.manual_seed(0)
    network = Network(Backbone(TINY_MODELS["convnet"](), "late", 32), CLASSES, ratio=None)
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    for step in range(70):
        batch, labels, _ = marked_images(16, seed=10 + step)
        optimizer.zero_grad()
        F.cross_entropy(network(network.backbone.prefix(batch)), labels).backward()
        optimizer.step()
    batch, labels, centres = marked_images(32, seed=1)

    def distance(maps):
        peaks = np.unravel_index(maps.reshape(32, -1).argmax(1), maps.shape[1:])
        pixels = (np.transpose(peaks) + 0.5) * 32 / maps.shape[1]
        return np.median(np.linalg.norm(pixels - centres, axis=1))

    fine, coarse = (
        layer_cam(network.eval(), batch),
        grad_cam(network, network.backbone.prefix(batch)),
    )
    assert (fine.explained == labels.numpy()).mean() > 0.9
    assert distance(fine.maps) < 3 < distance(coarse.maps)
