"""A training in progress: its network and optimizer, one step of it, and saving and resuming it.

Each step seeds its own random numbers, so a checkpoint holds no generator's state, and a resumed
training ends bit for bit as an undisturbed one.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cas_core.engine.device import in_batches, mixed_precision
from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.hooks import UncutNetwork
from cas_core.engine.networks.network import Network
from cas_core.engine.training.batches import Batch, TrainingData
from cas_core.engine.training.cirl import correlation, mean_squared_off_diagonal
from cas_core.engine.training.objectives import Context, Terms, build_objective
from cas_core.errors import CasError
from cas_core.settings.models import LearnerSpec
from cas_core.settings.objectives import own_settings
from cas_core.study.files import DamagedFile, read_arrays, read_header, write_arrays

History = dict[str, list[float]]
Group = tuple[Iterable[nn.Parameter], float]  # some parameters, and their multiple of the rate

_CPU = torch.device("cpu")
_DROPOUT, _WEIGHT_DECAY = 0.3, 1e-4  # the strengths of the two regularizers
_USUAL_SCALE = 0.02  # the root mean square of the kernels of torchvision's ResNet-18
_MOST_VALIDATED = 2048  # images of one domain, which fix its accuracy to about a point
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
}
# The share of the full rate, from the share of the run that is done after the step.
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: min(10 * done, (1 + math.cos(math.pi * done)) / 2),
    "step": lambda done: 1.0 if done <= 0.8 else 0.1,
}


@contextmanager
def seeded(*seed: int, device: torch.device = _CPU) -> Iterator[None]:
    """Make torch's random numbers depend on `seed` alone, and restore the CPU's afterwards."""
    state = int(np.random.SeedSequence(seed).generate_state(1)[0])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(state)
        if device.type in ("cuda", "mps"):
            torch.manual_seed(state)
        yield


def build_network(spec: LearnerSpec, backbone: Backbone, classes: int) -> Network:
    """Return the untrained network. Adapter models share `backbone`, and others get a copy."""
    with seeded(spec.seed):
        if not backbone.sites:
            return UncutNetwork(copy.deepcopy(backbone), classes)
        return Network(
            backbone if spec.ratio is not None else copy.deepcopy(backbone),
            classes,
            spec.ratio,
            dropout=_DROPOUT if spec.regularizer == "dropout" else 0.0,
            feature_width=spec.cirl.features if spec.objective == "cirl" else None,
            frozen_norms=spec.recipe.batch_norm == "frozen",
        )


def _body_groups(spec: LearnerSpec, body: list[nn.Parameter]) -> list[Group]:
    """Group the body's parameters, so that under `relative_rate` any scale trains alike.

    Before a batch norm, a kernel's gradient shrinks as the kernel grows. Adam undoes that, and SGD
    needs the factor twice.
    """
    if spec.ratio is not None or not spec.recipe.relative_rate:
        return [(body, 1.0)]
    kernels = [parameter for parameter in body if parameter.ndim > 1]
    squares = torch.stack([kernel.detach().square().sum() for kernel in kernels]).sum().item()
    scale = math.sqrt(squares / sum(kernel.numel() for kernel in kernels)) / _USUAL_SCALE
    factor = scale**2 if spec.recipe.optimizer == "sgd" else scale
    return [(kernels, factor), ([parameter for parameter in body if parameter.ndim <= 1], 1.0)]


def _make_optimizer(spec: LearnerSpec, groups: Iterable[Group]) -> torch.optim.Optimizer:
    """Return the recipe's optimizer. `_set_rate` gives it its learning rates."""
    decay = spec.recipe.weight_decay
    if spec.regularizer == "weight_decay":
        decay += _WEIGHT_DECAY
    settings = [{"params": list(parameters), "factor": factor} for parameters, factor in groups]
    return _OPTIMIZERS[spec.recipe.optimizer](settings, weight_decay=decay)


def _set_rate(optimizer: torch.optim.Optimizer, spec: LearnerSpec, done: float) -> None:
    rate = spec.recipe.learning_rate * _SCHEDULES[spec.recipe.schedule](done)
    for group in optimizer.param_groups:
        group["lr"] = rate * group["factor"]


class Validation:
    """Scores a network in training on its sources' validation images."""

    def __init__(self, spec: LearnerSpec, network: Network, data: TrainingData) -> None:
        self._network, self._batch_size = network, data.images.batch_size
        self._recipe = spec.recipe
        self._strata = ["domain", "y"] if spec.recipe.balance_classes else ["domain"]
        rows = data.validation.reset_index(drop=True)
        self._feed = data.images.feed(rows, network.backbone)
        # The lowest ids are a fair sample, and lie in the first shards.
        by_id = rows[rows["y"] >= 0].sort_values("id", kind="stable")
        self._rows = by_id.groupby("domain").head(_MOST_VALIDATED).sort_index()

    def __len__(self) -> int:
        return len(self._rows)

    def measure(self) -> dict[str, float]:
        """Return the accuracy, and the mean squared correlation between features.

        Accuracy is a mean over domains, and over classes too where training balances them.
        """
        network, rows = self._network.eval(), self._rows
        features = self._feed.apply(self._features, self._batch_size, rows.index)
        predicted = network.head(features).argmax(1).cpu().numpy()
        correct = pd.Series(predicted == rows["y"], rows.index)
        by_stratum = correct.groupby([rows[column] for column in self._strata]).mean()
        return {
            "validation_accuracy": float(by_stratum.groupby("domain").mean().mean()),
            "feature_dependence": float(mean_squared_off_diagonal(correlation(features, features))),
        }

    def _features(self, inputs: Tensor) -> Tensor:
        with mixed_precision(inputs.device, self._recipe):
            return self._network.features(inputs).float()


@dataclass
class _Milestones:
    """How far a training has come."""

    step: int = 0  # how many are done
    history: History = field(default_factory=dict)
    best_accuracy: float = -1.0


class Trainer:
    """A network with its objective and optimizer. `best` holds the best weights so far."""

    def __init__(self, spec: LearnerSpec, network: Network, steps: int, domains: int) -> None:
        self.spec, self.network, self.steps = spec, network, steps
        self.device = network.head.weight.device
        self.record = _Milestones()
        self.best: dict[str, Tensor] = {}
        self._piece: int | None = None
        with seeded(spec.seed, 1):
            context = Context(own_settings(spec), steps, domains, self._encode, network.head)
            self.objective = build_objective(spec, context).to(self.device)
        head = [*network.projection.parameters(), *network.head.parameters()]
        body = [*network.backbone.parameters(), *network.taps.parameters()]
        groups = [
            *_body_groups(spec, [parameter for parameter in body if parameter.requires_grad]),
            (head, spec.recipe.head_rate_factor),
            (
                list(self.objective.parameters()),
                self.objective.rate_factor or spec.recipe.head_rate_factor,
            ),
        ]
        self.optimizer = _make_optimizer(spec, groups)
        self._moved = False  # whether the step under way has begun to change the weights
        self.optimizer.register_step_pre_hook(lambda *_: setattr(self, "_moved", True))

    def step(self, batch: Batch) -> Terms:
        """Take one step on a batch, in pieces if memory runs out, and return the loss's terms."""
        step = self.record.step
        if step == self.objective.restart_at:
            self.optimizer.state.clear()
        _set_rate(self.optimizer, self.spec, (step + 1) / self.steps)
        # After running out of memory, `in_batches` asks again with a piece of half the size.
        size, self._moved = len(batch.inputs), False
        attempts = in_batches(
            lambda piece: self._update(batch, piece.stop), size, self._piece or size
        )
        terms = next(attempts)
        self.record.step += 1
        return terms

    def log(self, values: dict[str, float]) -> None:
        """Add values to the history, or stop the training if one is not finite."""
        if not all(math.isfinite(value) for value in values.values()):
            raise CasError(
                f"Training diverged: the loss became NaN or infinite by step {self.record.step} "
                f"of {self.steps}. Lower learning_rate (now {self.spec.recipe.learning_rate:g})."
            )
        for name, value in values.items():
            self.record.history.setdefault(name, []).append(value)

    def save(self, path: Path, key: str) -> None:
        """Write a checkpoint. `key` names the training that it belongs to."""
        parts = {
            "network": self.network.own_state(),
            "best": self.best,
            "objective": self.objective.state_dict(),
        }
        for number, state in self.optimizer.state_dict()["state"].items():
            parts[str(number)] = state
        arrays = {
            f"{part}/{name}": tensor.cpu().numpy()
            for part, state in parts.items()
            for name, tensor in state.items()
        }
        write_arrays(path, arrays, {"key": key, "record": asdict(self.record)})

    def resume(self, path: Path, key: str) -> None:
        """Go on from `path`, unless it is missing, damaged or another training's."""
        try:
            header, arrays = read_header(path), read_arrays(path)
        except (FileNotFoundError, DamagedFile):
            return
        if header["key"] != key:
            return
        parts: dict[str, dict[str, Tensor]] = {}
        for full_name, array in arrays.items():
            part, name = full_name.split("/")
            parts.setdefault(part, {})[name] = torch.tensor(array)
        self.record = _Milestones(**header["record"])
        self.best = parts.pop("best", {})
        self.network.load_own_state(parts.pop("network"))
        self.objective.load_state_dict(parts.pop("objective", {}))
        moments = {int(number): state for number, state in parts.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})

    def _update(self, batch: Batch, piece: int) -> Terms:
        """Take the step, with `piece` images at a time in the network."""
        if self.spec.ratio is None and piece < len(batch.inputs):
            # Batch norms that train would see other statistics in pieces.
            raise CasError("Out of memory while fine-tuning. Lower batch_size or the image size.")
        if self._moved:  # a second attempt would move some of them twice
            raise CasError("Out of memory while updating the weights. Lower batch_size.")
        self._piece = piece
        self.optimizer.zero_grad()
        with seeded(self.spec.seed, 2 + self.record.step, device=self.device):
            terms = self.objective.update(batch, self.record.step, self.optimizer)
        return {name: term.detach() for name, term in terms.items()}

    def _encode(self, inputs: Tensor) -> Tensor:
        """Return the features in float32, from a pass in mixed precision."""
        pieces = inputs.split(self._piece or len(inputs))
        with mixed_precision(self.device, self.spec.recipe):
            if len(pieces) == 1:
                return self.network.features(inputs).float()
            # Each piece is recomputed in the backward pass, so penalties still see the whole batch.
            features = [checkpoint(self.network.features, p, use_reentrant=False) for p in pieces]
            return torch.cat(features).float()
