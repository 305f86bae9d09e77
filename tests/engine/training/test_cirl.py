from itertools import product

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from cas_core.engine.training.batches import Batch, Batches
from cas_core.engine.training.cirl import CirlObjective, factorization_loss, k_hot, soft_mask
from cas_core.engine.training.loop import train
from cas_core.engine.training.objectives import Context
from cas_core.engine.training.state import seeded
from cas_core.settings import models as learner
from tests.support.training import CLASSES, small_spec


def test_the_factorization_loss_equals_a_plain_implementation():
    rng = np.random.default_rng(0)
    first = rng.normal(size=(13, 5))
    second = 3 * first + rng.normal(2, 2, (13, 5))
    r = {(i, j): np.corrcoef(first[:, i], second[:, j])[0, 1] for i, j in np.ndindex(5, 5)}
    diagonal = np.mean([(r[i, j] - 1) ** 2 for i, j in r if i == j])
    off_diagonal = np.mean([r[i, j] ** 2 for i, j in r if i != j])
    loss = factorization_loss(torch.tensor(first), torch.tensor(second))
    assert loss.item() == pytest.approx(diagonal + 0.005 * off_diagonal, rel=1e-6)


def test_a_dead_feature_leaves_the_gradient_finite():
    features = torch.tensor([[0.0, 1], [0, 2], [0, 4]], requires_grad=True)
    factorization_loss(features, features).backward()
    assert features.grad.isfinite().all()


@pytest.mark.parametrize(("width", "k"), [(128, 76), (512, 307), (512, 256), (2048, 1843)])
def test_the_mask_sums_to_about_k_and_favours_high_scores(width, k):
    with seeded(0):
        scores = torch.randn(width).sort().values
        mask = k_hot(scores.expand(32, width), k)
    np.testing.assert_allclose(mask.sum(1), k, rtol=0.12)
    assert mask.sum(1).mean() == pytest.approx(k, rel=0.05)
    assert mask[:, -10:].mean() > 0.85 > 0.5 > mask[:, :10].mean()


def toy(**settings):
    with seeded(0):
        encoder, head = nn.Linear(5, 11), nn.Linear(11, 3)
        objective = CirlObjective(Context(settings, 100, 1, encoder, head))
        return encoder, head, objective, Batch(torch.randn(14, 5), torch.arange(14) % 7 % 3, 1)


def test_the_masker_and_the_encoder_each_get_only_their_own_losses_gradient():
    encoder, head, objective, batch = toy()
    with seeded(1):
        total, _ = objective(batch, 50)
    features = encoder(batch.inputs)
    with seeded(1):
        mask = k_hot(objective.masker(features.detach()), 6)
    superior = cross_entropy(head(features * mask), batch.labels)
    inferior = cross_entropy(objective.inferior(features * (1 - mask)), batch.labels)
    factorization = factorization_loss(features[:7], features[7:])
    for modules, loss in (
        ([encoder, head, objective.inferior], (superior + inferior) / 2 + 5 * factorization),
        ([objective.masker], (superior - inferior) / 2),
    ):
        parameters = list(nn.ModuleList(modules).parameters())
        given, wanted = (
            torch.autograd.grad(x, parameters, retain_graph=True) for x in (total, loss)
        )
        torch.testing.assert_close(given, wanted)


@pytest.mark.parametrize(("kind", "draw"), [("adversarial", k_hot), ("soft", soft_mask)])
@pytest.mark.parametrize("strength", [1, 0.3])
def test_the_losses_equal_the_papers_equations_written_out(kind, draw, strength):
    encoder, head, objective, batch = toy(mask_kind=kind, mask_strength=strength, tau=2)
    with seeded(1), torch.no_grad():
        total, terms = objective(batch, 50)
    with seeded(1), torch.no_grad():
        r = encoder(batch.inputs)
        r, m = r.numpy(), draw(objective.masker(r), 6).numpy()

    def risk(classifier, hidden):
        weight, bias = (each.detach().numpy() for each in classifier.parameters())
        losses = []
        for features, gone, y in zip(r, hidden, batch.labels.tolist(), strict=True):
            logits = weight @ (features * (1 - strength * gone)) + bias
            losses.append(np.log(np.exp(logits).sum()) - logits[y])
        return np.mean(losses)

    superior, inferior = risk(head, 1 - m), risk(objective.inferior, m)
    c = np.corrcoef(r[:7].T, r[7:].T)[:11, 11:]
    factorization = np.mean((c.diagonal() - 1) ** 2) + 0.005 * np.mean(
        c[~np.eye(11, dtype=bool)] ** 2
    )
    wanted = {
        "loss": superior,
        "inferior_loss": inferior,
        "masker_loss": (superior - inferior) / 2,
        "factorization": factorization,
    }
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(wanted, abs=1e-5)
    encoders = (superior + inferior) / 2 + 2 * factorization
    assert total.item() == pytest.approx(encoders + wanted["masker_loss"], abs=1e-5)


def test_the_soft_mask_behaves_as_draws_that_each_feed_the_next():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(16, 512))
    drawn, chained = scores, np.zeros_like(scores)
    for _ in range(307):
        weights = np.exp((drawn + rng.gumbel(size=scores.shape)) / 0.5)
        drawn = weights / weights.sum(1, keepdims=True)
        chained = np.maximum(chained, drawn)
    with seeded(0):
        ours = soft_mask(torch.tensor(scores), 307).numpy()
    levels = [0.1, 0.25, 0.5, 0.75, 0.9]
    np.testing.assert_allclose(np.quantile(ours, levels), np.quantile(chained, levels), atol=0.02)
    assert abs(np.corrcoef(ours.ravel(), scores.ravel())[0, 1]) < 0.05


def test_the_warm_up_lasts_its_share_of_the_steps():
    _, _, objective, batch = toy(warmup=0.5)
    masked = [objective(batch, step)[1]["masker_loss"].item() != 0 for step in (49, 50)]
    assert masked == [False, True]


def test_masks_are_off_and_the_factorization_is_weak_during_warm_up():
    encoder, head, objective, batch = toy()
    total, terms = objective(batch, 0)
    total.backward()
    assert terms["loss"] == cross_entropy(head(encoder(batch.inputs)), batch.labels)
    assert all(parameter.grad is None for parameter in objective.masker.parameters())
    weight = (total - (terms["loss"] + terms["inferior_loss"]) / 2) / terms["factorization"]
    assert 0 < weight < 0.05


def test_the_masker_learns_to_keep_the_features_that_tell_the_class():
    _, head, objective, _ = toy(factorization=False, kappa=0.3)
    objective.context = Context(objective.context.settings, 100, 1, lambda x: x, head)
    optimizer = torch.optim.Adam([*head.parameters(), *objective.parameters()], 3e-3)
    labels = torch.arange(48) % 3
    with seeded(0), torch.no_grad():
        for classifier in (head, objective.inferior):
            classifier.weight.copy_(torch.eye(3, 11))
        batch = Batch(0.3 * torch.randn(48, 11) + 2 * torch.eye(3, 11)[labels], labels, 1)
    with seeded(0):
        for step in range(10, 30):
            optimizer.zero_grad()
            objective(batch, step)[0].backward()
            optimizer.step()
        scores = objective.diagnose([batch])["mask_scores"]
    assert set(scores.topk(3).indices.tolist()) == {0, 1, 2}


@pytest.mark.parametrize("augment", ["none", "cached", "fresh"])
def test_a_batch_pairs_each_image_with_its_own_intervened_copy(augment, sources, convnet):
    def views(eta):
        spec = small_spec("cirl", augment=augment).replace(cirl=learner.Cirl(eta=eta))
        batch = next(Batches(spec, convnet, sources).at(range(1)))
        assert torch.equal(*batch.labels.chunk(2))
        originals, intervened = batch.inputs.chunk(2)
        return (originals - intervened).norm() / originals.norm()

    assert views(eta=0) < 1e-3 < 0.02 < views(eta=1)


def test_every_combination_of_modules_trains_another_network(sources, convnet):
    heads = set()
    for intervention, factorization, mask in product([False, True], repeat=3):
        cirl = learner.Cirl(intervention=intervention, factorization=factorization, mask=mask)
        trained = train(small_spec("cirl", steps=2).replace(cirl=cirl), convnet, CLASSES, sources)
        assert ("factorization" in trained.history) == factorization
        assert ("mask_scores" in trained.diagnostics) == mask
        heads.add(trained.network.taps[0].up.weight.detach().numpy().tobytes())
    assert len(heads) == 8


def test_diagnostics_follow_n_and_are_bounded(sources, convnet):
    spec = small_spec("cirl").replace(cirl=learner.Cirl(features=200, kappa=0.5))
    trained = train(spec, convnet, CLASSES, sources)
    assert trained.network.head.in_features == 200
    assert trained.diagnostics["correlation"].shape == (128, 128)
    assert abs(trained.diagnostics["correlation"]).max() <= 1 + 1e-5
    assert trained.diagnostics["mask_scores"].sum() == pytest.approx(100, rel=0.05)


def test_factorization_makes_features_steadier_under_the_intervention(sources, convnet):
    def steadiness(tau):
        cirl = learner.Cirl(mask=False, tau=tau)
        spec = small_spec("cirl", steps=20, batch_size=8).replace(cirl=cirl)
        return train(spec, convnet, CLASSES, sources).diagnostics["correlation"].diagonal().mean()

    assert steadiness(5) > steadiness(0) + 0.02
