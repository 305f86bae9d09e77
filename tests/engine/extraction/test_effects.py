import numpy as np
import pytest
import torch

from cas_core.engine.extraction import passes, residual
from cas_core.engine.extraction.effects import extract, unit_means
from cas_core.errors import CasError
from cas_core.settings.measurements import Extraction
from cas_core.settings.names import EFFECTS
from cas_core.study.effects import links
from tests.support.ablation import PlainNetwork
from tests.support.networks import CLASSES, TINY_MODELS, images, tiny_network

PICTURES = images(5, seed=1)
GROUPS = 2


def measure(network, pictures=PICTURES, **settings):
    """A table in which only class 1 has images."""
    prefixed = network.backbone.prefix(pictures).detach()
    settings = Extraction(**{"groups": GROUPS, "k_max": 2} | settings)
    means = unit_means(network, [prefixed[:2], prefixed[2:]])
    return extract(network, lambda k: prefixed[: None if k == 1 else 0], CLASSES, settings, means)


def by_group(values):
    return np.stack([values[group::GROUPS].mean(0) for group in range(GROUPS)])


def assert_close(actual, expected, tolerance=2e-3):
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max() + 2e-6)


def assert_equals_plain_ablation(network, mode, effect="logit"):
    table, _ = measure(network, mode=mode, effect=effect)
    plain, successor = PlainNetwork(network), dict(links(network.layers))
    step = 1e-7 if mode == "linear" else 1
    edges = dict(zip(successor, table.edges, strict=True))
    for layer, kept in enumerate(table.kept):
        assert table.exact[layer][1, kept[1]].all() == (mode != "linear")
        for slot, unit in enumerate(kept[1]):
            nodes, reached = plain.effects(PICTURES, 1, layer, unit, effect, step)
            assert_close(table.nodes[layer][:, 1, unit], by_group(nodes))
            if layer in successor:
                targets = table.kept[successor[layer]][1]
                expected = by_group(reached[successor[layer]])[:, targets]
                assert_close(edges[layer][:, 1, slot], expected)


@pytest.mark.parametrize("name", TINY_MODELS)
def test_every_family_equals_plain_ablation(name):
    assert_equals_plain_ablation(tiny_network(name), "exact")


@pytest.mark.parametrize("mode", ["exact", "linear"])
@pytest.mark.parametrize("name", ["resnet", "bottleneck", "seresnet", "vit"])
@pytest.mark.parametrize(("sites", "ratio"), [("spread", 4), ("late", None)])
def test_spread_sites_and_channels_equal_plain_ablation(name, sites, ratio, mode):
    assert_equals_plain_ablation(tiny_network(name, sites, ratio), mode)


@pytest.mark.parametrize("mode", ["exact", "linear"])
@pytest.mark.parametrize("name", ["resnet", "bottleneck", "convnext", "vit"])
def test_a_backbones_units_behind_adapters_equal_plain_ablation(name, mode):
    network = tiny_network(name)
    tapped = network.with_units("backbone")
    assert {layer.kind for layer in tapped.layers} - {"head"} == {"channel"}
    assert {layer.kind for layer in network.layers} - {"head"} == {"neuron"}
    prefixed = network.backbone.prefix(PICTURES)
    torch.testing.assert_close(tapped(prefixed), network(prefixed))
    assert_equals_plain_ablation(tapped, mode)


@pytest.mark.parametrize("mode", ["exhaustive", "linear"])
@pytest.mark.parametrize("name", ["resnet", "vit"])
@pytest.mark.parametrize("effect", EFFECTS[1:])
def test_every_effect_equals_plain_ablation(effect, name, mode):
    assert_equals_plain_ablation(tiny_network(name, feature_width=11, dropout=0.5), mode, effect)


def test_exhaustive_keeps_the_strongest_and_exact_finds_them():
    network = tiny_network("convnet")
    truth, _ = measure(network, mode="exhaustive", k_max=8)
    table, _ = measure(network, mode="exact", k_max=8)
    for layer, nodes in enumerate(truth.nodes):
        overall = np.average(nodes[:, 1], axis=0, weights=truth.counts[:, 1])
        assert truth.exact[layer][1].all()
        assert truth.kept[layer][1].tolist() == sorted(np.argsort(-np.abs(overall))[:8])
        assert table.kept[layer][1].tolist() == truth.kept[layer][1].tolist()
        assert table.exact[layer][1].sum() < network.layers[layer].width / 2


def test_every_head_is_ablated():
    table, _ = measure(tiny_network("vit"), k_max=1)
    assert all(exact[1].all() for exact in table.exact[::2])


def test_a_subset_is_seeded_and_the_rest_count_as_zero():
    network = tiny_network("convnet")
    first, _ = measure(network, mode="exhaustive", subset=0.25, k_max=64)
    second, _ = measure(network, images(3, seed=2), mode="exhaustive", subset=0.25)
    for nodes, exact, again in zip(first.nodes, first.exact, second.exact, strict=True):
        assert exact[1].sum() == 16
        assert (exact == again).all()
        assert not nodes[:, 1, ~exact[1]].any()


def test_counts_and_activations_follow_class_order():
    network = tiny_network("vit").train()
    prefixed = network.backbone.prefix(PICTURES).half()
    parts, heard = (prefixed[:4], prefixed[:0], prefixed[4:]), []
    table, activations = extract(
        network,
        parts.__getitem__,
        CLASSES,
        Extraction(groups=3),
        None,
        lambda *at: heard.append(at),
    )
    assert table.counts.T.tolist() == [[2, 1, 1], [0, 0, 0], [1, 0, 0]]
    assert not any(part[:, 1].any() or part[1:, 2].any() for part in table.nodes + table.edges)
    assert heard == [(1, 3), (2, 3), (3, 3)]
    assert network.training
    assert all(weight.grad is None for weight in network.parameters())
    _, units = PlainNetwork(network).run(PICTURES)
    assert_close(activations.features, network.features(prefixed.float()).detach().numpy())
    assert_close(activations.units[4], units[4].norm(dim=3).mean(1).numpy())
    assert_close(activations.units[1], units[1].mean((1, 3)).numpy())


def test_float16_edges_keep_their_precision_at_any_scale():
    network = tiny_network("resnet")
    for tap in network.taps:
        tap.up.weight.data *= 1e-7
    (full, _), (half, _) = measure(network), measure(network, edge_dtype="float16")
    for wide, narrow, scales in zip(full.edges, half.edges, half.edge_scales, strict=True):
        assert narrow.dtype == np.float16
        assert 0 < np.abs(wide).max() < 1e-6
        np.testing.assert_allclose(narrow * scales[:, None, None], wide, rtol=1e-3)


@pytest.mark.parametrize("mode", ["exact", "linear"])
@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_the_batch_size_changes_nothing(name, mode, monkeypatch):
    network = tiny_network(name)
    whole, _ = measure(network, mode=mode, k_max=4)
    for module in (passes, residual):
        monkeypatch.setattr(module, "batch_size", lambda *_: 3)
    pieces, _ = measure(network, mode=mode, k_max=4)
    for a, b in zip(pieces.nodes + pieces.edges, whole.nodes + whole.edges, strict=True):
        assert_close(a, b)


def test_a_diverged_network_is_refused():
    network = tiny_network("resnet")
    network.taps[0].up.weight.data.fill_(torch.nan)
    with pytest.raises(CasError, match="not finite"):
        measure(network)


def test_means_need_images():
    with pytest.raises(CasError, match="no source images"):
        unit_means(tiny_network("resnet"), [])
