"""The training objectives: ERM, and those that add a penalty to it or change its batch.

An objective is a module that turns a batch into a loss. CIRL is in `cirl.py`. A user's objective is
wrapped, so that the loop meets only the interface of `Erm`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from cas_core.engine.device import sent
from cas_core.engine.training.batches import Batch
from cas_core.errors import CasError, is_out_of_memory
from cas_core.settings.models import LearnerSpec
from cas_core.settings.objectives import OBJECTIVES, objective_class
from cas_core.settings.plugins import PluginFault

Terms = dict[str, Tensor]

_DISCRIMINATOR_WIDTH = 256  # this and Mixup's α are DomainBed's defaults
_MIXUP_ALPHA = 0.2
# The loop writes these to the history itself.
_OUR_TERMS = {"step", "validation_step", "validation_accuracy", "feature_dependence", "chosen_step"}


@dataclass(frozen=True)
class Context:
    """What an objective knows of its run. It is public, as `register_objective` describes."""

    settings: Mapping[str, Any]  # its own
    steps: int
    domains: int
    encode: Callable[[Tensor], Tensor]  # prefix activations to float32 features
    head: nn.Linear


class Erm(nn.Module):
    """Empirical risk minimisation: the mean cross-entropy. The other objectives build on it.

    An objective's parameters are those of its own layers, which are dropped after training.
    """

    warmup = 0  # the steps before the objective is fully on; no checkpoint is chosen from them
    restart_at: int | None = None  # the step at which the optimizer forgets its state
    # Its own layers' learning rate, as a multiple of the recipe's; None for that of the head.
    rate_factor: float | None = 1.0

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        """Return what to minimise, and its terms for the history. `loss` is the cross-entropy."""
        loss = self.risk(self.context.encode(batch.inputs), batch)
        return loss, {"loss": loss}

    def update(self, batch: Batch, step: int, optimizer: Optimizer) -> Terms:
        """Take one step. The gradients have been cleared, and the learning rate set."""
        total, terms = self(batch, step)
        total.backward()
        optimizer.step()
        return terms

    def risk(self, features: Tensor, batch: Batch) -> Tensor:
        """Return the head's mean cross-entropy on these features."""
        return cross_entropy(self.context.head(features), batch.labels)

    def diagnose(self, batches: Iterable[Batch]) -> dict[str, Tensor]:
        """Return arrays that describe the trained network, from a few training batches."""
        return {}


def irm_penalty(logits: Tensor, labels: Tensor) -> Tensor:
    """Return (∂ risk(w · logits) / ∂w)² at w = 1, for one domain.

    It is the product of the slopes on two halves of the batch, which estimates it without bias.
    """
    expected = (logits.softmax(1) * logits).sum(1)
    slopes = expected - logits.gather(1, labels[:, None])[:, 0]
    if len(slopes) == 1:
        return slopes[0] ** 2
    return slopes[::2].mean() * slopes[1::2].mean()


class Irm(Erm):
    """Invariant risk minimisation (IRMv1; Arjovsky et al., arXiv 1907.02893).

    The penalty weighs 1 during the warm-up, and then in full, with the optimizer restarted.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.warmup = self.restart_at = int(context.steps * context.settings["irm_warmup"])

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        """Return the risk plus the domains' mean penalty, and both terms."""
        logits = self.context.head(self.context.encode(batch.inputs))
        domains = zip(logits.chunk(batch.domains), batch.labels.chunk(batch.domains), strict=True)
        penalty = torch.stack([irm_penalty(*domain) for domain in domains]).mean()
        loss, full = cross_entropy(logits, batch.labels), self.context.settings["irm_weight"]
        weight = full if step >= self.warmup else min(full, 1.0)
        return loss + weight * penalty, {"loss": loss, "penalty": penalty}


def coral_penalty(features: Tensor) -> Tensor:
    """Return the mean squared gap between two domains' means and covariances, over all pairs.

    `features` is [domains, n, d]. Covariances are compared through Gram matrices of the images,
    ⟨XᵀX, YᵀY⟩ = ‖XYᵀ‖², so none of size d × d is formed. One domain gives 0.
    """
    domains, n, d = features.shape
    means = features.mean(1)
    centred = features - means[:, None]
    grams = torch.einsum("aid,bjd->abij", centred, centred) / (max(n - 1, 1) * d)
    inner = grams.square().sum((2, 3)) + means @ means.T / d
    # The sum over pairs of ‖a − b‖² = ⟨a, a⟩ + ⟨b, b⟩ − 2⟨a, b⟩.
    gaps = domains * inner.diagonal().sum() - inner.sum()
    return gaps / max(domains * (domains - 1) // 2, 1)


class Coral(Erm):
    """Deep CORAL (Sun and Saenko, arXiv 1607.01719), over every pair of source domains."""

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        """Return the risk plus the weighted penalty, and both terms."""
        features = self.context.encode(batch.inputs)
        loss = self.risk(features, batch)
        penalty = coral_penalty(features.unflatten(0, (batch.domains, -1)))
        total = loss + self.context.settings["coral_weight"] * penalty
        return total, {"loss": loss, "penalty": penalty}


class Dann(Erm):
    """Domain-adversarial training (Ganin et al., arXiv 1505.07818), among the source domains.

    A discriminator learns to name the domain, and the features get its gradient reversed.
    """

    rate_factor = 2.0

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        width = context.head.in_features
        self.discriminator = nn.Sequential(
            # Otherwise features can raise its loss without limit, just by growing.
            nn.LayerNorm(width, elementwise_affine=False),
            nn.Linear(width, _DISCRIMINATOR_WIDTH),
            nn.ReLU(),
            nn.Linear(_DISCRIMINATOR_WIDTH, _DISCRIMINATOR_WIDTH),
            nn.ReLU(),
            nn.Linear(_DISCRIMINATOR_WIDTH, context.domains),
        )

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        """Return the risk plus the discriminator's loss, and both terms."""
        features = self.context.encode(batch.inputs)
        loss = self.risk(features, batch)
        fixed, weight = features.detach(), self.context.settings["dann_weight"]
        guesses = self.discriminator(fixed - weight * (features - fixed))
        domains = torch.arange(len(features), device=features.device)
        confusion = cross_entropy(guesses, domains // (len(features) // batch.domains))
        return loss + confusion, {"loss": loss, "discriminator_loss": confusion}


class Mixup(Erm):
    """Mixup between domains (Yan et al., arXiv 2001.00677), on prefix activations.

    Each image is mixed with one from another domain or, with one source, from its own.
    """

    def forward(self, batch: Batch, step: int) -> tuple[Tensor, Terms]:
        """Return the risk of the mixed batch."""
        inputs, labels = batch.inputs, batch.labels
        n = len(labels)
        shift = 1
        if batch.domains > 1:
            shift = n // batch.domains * int(torch.randint(1, batch.domains, ()))
        drawn = torch.distributions.Beta(_MIXUP_ALPHA, _MIXUP_ALPHA).sample((n,))
        share = sent(drawn.numpy(), inputs.device)
        weights = share.view(n, *[1] * (inputs.ndim - 1))
        mixed = weights * inputs + (1 - weights) * inputs.roll(shift, 0)
        logits = self.context.head(self.context.encode(mixed))
        own = cross_entropy(logits, labels, reduction="none")
        other = cross_entropy(logits, labels.roll(shift), reduction="none")
        loss = (share * own + (1 - share) * other).mean()
        return loss, {"loss": loss}


def build_objective(spec: LearnerSpec, context: Context) -> Erm:
    """Return a model's objective, whether it is ours or a plug-in's."""
    return _PluginObjective(spec, context) if spec.plugin else objective_class(spec)(context)


class _PluginObjective(Erm):
    """A user's objective, with its answers checked and its errors blamed on its file."""

    def __init__(self, spec: LearnerSpec, context: Context) -> None:
        super().__init__(context)
        kind, self._plugin = objective_class(spec), OBJECTIVES.plugins[spec.objective]
        with self._blamed():
            self.inner = kind(context)
        # It may keep the head as its attribute, and the optimizer already has that one's weights.
        self._heads = set(context.head.parameters())

    def parameters(self, recurse: bool = True) -> Iterator[torch.nn.Parameter]:
        return (each for each in super().parameters(recurse) if each not in self._heads)

    def forward(self, batch: Batch, step: int) -> tuple[torch.Tensor, Terms]:
        answer = self.inner(batch, step)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise CasError('forward must return the loss and its terms, as in loss, {"loss": loss}')
        return answer

    def update(self, batch: Batch, step: int, optimizer: Optimizer) -> Terms:
        with self._blamed():
            terms = getattr(self.inner, "update", super().update)(batch, step, optimizer)
            if not (isinstance(terms, dict) and "loss" in terms):
                raise CasError('its terms must be a dict that holds "loss"')
            if taken := _OUR_TERMS & terms.keys():
                raise CasError(f"the name of its term {taken.pop()!r} is taken")
            return {name: torch.as_tensor(term).float().mean() for name, term in terms.items()}

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Blame errors on the plug-in, but not a lack of memory: the loop then tries pieces."""
        try:
            with self._plugin.blamed():
                yield
        except PluginFault as fault:
            cause = fault.__cause__ or fault
            if is_out_of_memory(cause):
                raise cause from None
            raise
