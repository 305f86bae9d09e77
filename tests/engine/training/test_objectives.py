from itertools import combinations

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from cas_core.engine.training.batches import Batch, Batches
from cas_core.engine.training.objectives import Context, build_objective, coral_penalty, irm_penalty
from cas_core.engine.training.state import build_network, seeded
from cas_core.settings.models import LearnerSpec
from cas_core.settings.objectives import OBJECTIVES, own_settings, with_objective
from tests.support.training import CLASSES, small_spec

RNG = np.random.default_rng


def built(spec, *rest):
    return build_objective(spec, Context(own_settings(spec), *rest))


@pytest.mark.parametrize("name", [name for name in OBJECTIVES if name != "erm"])
def test_the_extra_term_changes_every_adapters_gradient(name, sources, convnet):
    spec = small_spec(name, coral_weight=1000)  # a random backbone's features are tiny
    batch = next(Batches(spec, convnet, sources).at(range(1)))
    network = build_network(spec, convnet, CLASSES)

    def gradients(objective):
        with seeded(0):
            twin = with_objective(spec, objective, own_settings(spec))
            total, _ = built(twin, 10, 2, network.features, network.head)(batch, 9)
        return torch.autograd.grad(total, [adapter.up.weight for adapter in network.taps])

    for own, plain in zip(gradients(name), gradients("erm"), strict=True):
        assert (own - plain).norm() > 1e-3 * plain.norm()


def test_the_irm_penalty_equals_its_definition_by_autograd():
    logits, labels = torch.tensor(RNG(0).normal(size=(11, 5))), torch.arange(11) % 5
    scale = torch.ones((), requires_grad=True, dtype=torch.float64)
    risks = (cross_entropy(scale * logits[half::2], labels[half::2]) for half in (0, 1))
    first, second = (torch.autograd.grad(risk, scale)[0] for risk in risks)
    torch.testing.assert_close(irm_penalty(logits, labels), first * second)


@pytest.mark.parametrize("domains", [2, 3, 5])
def test_the_coral_penalty_equals_a_plain_loop(domains):
    features = RNG(0).normal(size=(domains, 7, 11)) * RNG(1).random((domains, 1, 11)) + 1
    gaps = [
        np.mean((a.mean(0) - b.mean(0)) ** 2) + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)
        for a, b in combinations(features, 2)
    ]
    assert coral_penalty(torch.tensor(features)).item() == pytest.approx(np.mean(gaps))


def fit_toy(name, draw, steps=150, noise=0.0, history=None, **settings):
    """A linear encoder and head, trained on two domains of two-dimensional points."""
    with seeded(0):
        encoder, head = nn.Linear(2, 8), nn.Linear(8, 2)

        def encode(points):
            return encoder(points) + noise * torch.randn(len(points), 8)

        spec = with_objective(LearnerSpec(), name, settings)
        objective = built(spec, steps, 2, encode, head)
        parameters = nn.ModuleList([encoder, head, objective]).parameters()
        optimizer = torch.optim.Adam(parameters, 0.01)
        for step in range(steps):
            optimizer.zero_grad()
            total, terms = objective(Batch(*draw(), 2), step)
            total.backward()
            if history is not None:
                history.append(terms)
            optimizer.step()
    return encoder.requires_grad_(False), head.requires_grad_(False)


def signal_and_style(n=32):
    """The first coordinate tells the class, and the second the domain."""
    labels = torch.randint(2, (2 * n,))
    centres = torch.stack([2.0 * labels - 1, torch.tensor([-1.0, 1]).repeat_interleave(n)], 1)
    return centres + 0.3 * torch.randn(2 * n, 2), labels


def test_coral_takes_the_domain_out_of_the_features():
    def style_share(objective):
        encoder, head = fit_toy(objective, signal_and_style, noise=0.5)
        assert head(encoder(torch.tensor([[-1.0, 1], [1, -1]]))).argmax(1).tolist() == [0, 1]
        signal, style = encoder.weight.norm(dim=0)
        return style / signal

    assert style_share("coral") < style_share("erm") / 5


def test_dann_hides_the_domain_from_its_discriminator_and_keeps_the_class():
    def late_mean(term, history):
        return np.mean([terms[term].item() for terms in history[50:]])

    # Without noise, a discriminator could read the faintest trace of the domain.
    opposed, unopposed = [], []
    fit_toy("dann", signal_and_style, noise=0.5, history=opposed)
    fit_toy("dann", signal_and_style, noise=0.5, history=unopposed, dann_weight=0)
    assert late_mean("discriminator_loss", unopposed) < 0.35
    assert late_mean("discriminator_loss", opposed) == pytest.approx(np.log(2), abs=0.1)
    assert late_mean("loss", opposed) < 0.1


def stable_and_spurious(n=1000):
    """Coloured MNIST's numbers: one cue is right 75 % of the time, the other 90 % or 70 %."""
    labels = torch.randint(2, (2 * n,))
    reliability = torch.tensor([[0.75, 0.9], [0.75, 0.7]]).repeat_interleave(n, 0)
    right = 2.0 * (torch.rand(2 * n, 2) < reliability) - 1
    return right * (2 * labels[:, None] - 1), labels


def test_irm_prefers_the_cue_that_holds_in_every_domain():
    def trusts_the_stable_cue(objective):
        encoder, head = fit_toy(objective, stable_and_spurious, steps=300)
        return head(encoder(torch.tensor([[-1.0, 1], [1, -1]]))).argmax(1).tolist() == [0, 1]

    assert trusts_the_stable_cue("irm")
    assert not trusts_the_stable_cue("erm")


def test_mixup_makes_predictions_between_classes_less_sure():
    def confidence(objective):
        encoder, head = fit_toy(objective, signal_and_style)
        return head(encoder(torch.tensor([0.4, 0]))).softmax(0)[1]

    assert 0.6 < confidence("mixup") < 0.9 < confidence("erm")
