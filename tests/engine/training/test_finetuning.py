"""The settings that matter only where every weight trains."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from cas_core.engine.training.loop import train
from cas_core.engine.training.state import build_network
from tests.support.training import CLASSES, small_backbone, small_spec


def norms(module):
    return [each for each in module.modules() if isinstance(each, nn.BatchNorm2d)]


@pytest.mark.parametrize("batch_norm", ["learning", "frozen"])
def test_frozen_norms_keep_their_statistics_and_train_their_scales(batch_norm, sources):
    backbone = small_backbone()
    spec = small_spec(ratio=None, batch_norm=batch_norm)
    tuned = train(spec, backbone, CLASSES, sources).network.backbone
    pairs = list(zip(norms(tuned), norms(backbone), strict=True))
    assert {torch.equal(a.running_var, b.running_var) for a, b in pairs} == {batch_norm == "frozen"}
    assert not any(torch.equal(a.weight, b.weight) for a, b in pairs)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_relative_rate_moves_kernels_by_the_same_share_at_any_scale(optimizer, sources):
    def share_moved(scale, relative):
        backbone = small_backbone()
        kernels = [each for each in backbone.parameters() if each.ndim > 1]
        for kernel in kernels:
            kernel.data *= scale  # a batch norm follows each, so the function stays
        recipe = {"optimizer": optimizer, "relative_rate": relative, "learning_rate": 1e-3}
        spec = small_spec(ratio=None, steps=1, schedule="constant", **recipe)
        tuned = train(spec, backbone, CLASSES, sources).network.backbone
        before, after = (
            torch.cat([each.detach().flatten() for each in net.parameters() if each.ndim > 1])
            for net in (backbone, tuned)
        )
        return float((after - before).norm() / before.norm())

    assert share_moved(10, True) == pytest.approx(share_moved(1, True), rel=0.05)
    assert share_moved(10, False) < 0.15 * share_moved(1, False)


@pytest.mark.parametrize("absent", [None, 1])
def test_the_head_starts_at_the_optimum_of_the_frozen_features(absent, sources, convnet):
    data = replace(sources, training=sources.training[sources.training["y"] != absent])
    spec = small_spec(ratio=None, steps=1, head_first=True, blend=1)  # so it ends where it started
    network = train(spec, convnet, CLASSES, data).network
    features = data.images.feed(data.training, convnet).apply(network.features, 64)
    present, labels = torch.tensor(data.training["y"].to_numpy()).unique(return_inverse=True)

    def slope(head):
        """Of the summed cross-entropy plus ‖w‖² / 2. Two classes have one w, their difference."""
        weight = head.weight[present].detach()
        if len(present) == 2:
            weight = weight - weight[0]
        logits = features @ weight.requires_grad_().T + head.bias[present]
        loss = nn.functional.cross_entropy(logits, labels, reduction="sum")
        return torch.autograd.grad(loss + weight.square().sum() / 2, weight)[0][1:].norm()

    assert slope(network.head) < 0.02 * slope(build_network(spec, convnet, CLASSES).head)


def test_a_blend_lies_between_the_start_and_the_tuned_weights(sources, convnet):
    def weights(share):
        spec = small_spec(ratio=None, steps=2, head_first=True, blend=share)
        network = train(spec, convnet, CLASSES, sources).network
        return nn.utils.parameters_to_vector(network.parameters())

    tuned, quarter, start = map(weights, (0, 0.25, 1))
    assert not torch.equal(tuned, start)
    torch.testing.assert_close(quarter, 0.75 * tuned + 0.25 * start)
