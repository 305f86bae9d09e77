"""A training in progress: what a step changes, and how it is saved and resumed."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from cas_core.errors import CasError
from cas_core.models.device import in_batches
from cas_core.models.network import Network
from cas_core.spec.learner import LearnerSpec
from cas_core.spec.objectives import own_settings
from cas_core.store.files import DamagedFile, read_arrays, read_header, write_arrays
from cas_core.training.batches import Batch
from cas_core.training.networks import seeded
from cas_core.training.objectives.erm import Context, Terms
from cas_core.training.objectives.plugged import build_objective
from cas_core.training.optimizer import body_groups, make_optimizer, set_rate
from cas_core.training.precision import mixed_precision

History = dict[str, list[float]]
State = dict[str, Tensor]


@dataclass
class Record:
    step: int = 0  # how many are done
    history: History = field(default_factory=dict)
    best_accuracy: float = -1.0


class Run:
    """Each step seeds its own random numbers, so no generator's state has to be saved."""

    def __init__(self, spec: LearnerSpec, network: Network, steps: int, domains: int) -> None:
        self.spec, self.network, self.steps = spec, network, steps
        self.device = network.head.weight.device
        self.record = Record()
        self.best: State = {}
        self._piece: int | None = None
        with seeded(spec.seed, 1):
            context = Context(own_settings(spec), steps, domains, self._encode, network.head)
            self.objective = build_objective(spec, context).to(self.device)
        head = [*network.projection.parameters(), *network.head.parameters()]
        body = [*network.backbone.parameters(), *network.taps.parameters()]
        groups = [
            *body_groups(spec, [parameter for parameter in body if parameter.requires_grad]),
            (head, spec.recipe.head_rate_factor),
            (
                list(self.objective.parameters()),
                self.objective.rate_factor or spec.recipe.head_rate_factor,
            ),
        ]
        self.optimizer = make_optimizer(spec, groups)
        self._moved = False  # whether the step under way has begun to change the weights
        self.optimizer.register_step_pre_hook(lambda *_: setattr(self, "_moved", True))

    def step(self, batch: Batch) -> Terms:
        step = self.record.step
        if step == self.objective.restart_at:
            self.optimizer.state.clear()
        set_rate(self.optimizer, self.spec, (step + 1) / self.steps)
        # After running out of memory, `in_batches` asks again with a piece of half the size.
        size, self._moved = len(batch.inputs), False
        attempts = in_batches(
            lambda piece: self._update(batch, piece.stop), size, self._piece or size
        )
        terms = next(attempts)
        self.record.step += 1
        return terms

    def log(self, values: dict[str, float]) -> None:
        if not all(math.isfinite(value) for value in values.values()):
            raise CasError(
                f"Training diverged: the loss became NaN or infinite by step {self.record.step} "
                f"of {self.steps}. Lower learning_rate (now {self.spec.recipe.learning_rate:g})."
            )
        for name, value in values.items():
            self.record.history.setdefault(name, []).append(value)

    def save(self, path: Path, key: str) -> None:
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
        parts: dict[str, State] = {}
        for full_name, array in arrays.items():
            part, name = full_name.split("/")
            parts.setdefault(part, {})[name] = torch.tensor(array)
        self.record = Record(**header["record"])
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
        pieces = inputs.split(self._piece or len(inputs))
        with mixed_precision(self.device, self.spec.recipe):
            if len(pieces) == 1:
                return self.network.features(inputs).float()
            # Each piece is recomputed in the backward pass, so penalties still see the whole batch.
            features = [checkpoint(self.network.features, p, use_reentrant=False) for p in pieces]
            return torch.cat(features).float()
