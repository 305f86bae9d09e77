"""Measures a caller's own module in their process, by the code that measures every model."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

from cas_core.engine.feeds import Feed, PixelFeed
from cas_core.engine.loaded import Loaded
from cas_core.engine.measure import MEASURERS
from cas_core.engine.networks.hooks import LiveNetwork
from cas_core.errors import CasError
from cas_core.settings.added import CheckpointFacts
from cas_core.settings.measurements import Measurement, Shift
from cas_core.study.damage import missing_measurements
from cas_core.study.files import write_record
from cas_core.study.records import TrainingRecord


class LiveModule:
    """A module that has been checked on images of the size that it will see."""

    def __init__(self, module: nn.Module, sites: Sequence[str], image_size: int) -> None:
        weight = next(module.parameters(), None) if isinstance(module, nn.Module) else None
        if weight is None or weight.dtype != torch.float32:
            raise CasError("The model must be a torch.nn.Module with float32 weights.")
        example = weight.new_zeros(2, 3, image_size, image_size)
        sites = [sites] if isinstance(sites, str) else sites
        try:
            self._network = LiveNetwork(module, sites, example)
        except (RuntimeError, AssertionError) as error:
            raise CasError(f"The module fails on images of {image_size} px: {error}") from error
        self.sites = [layer.site for layer in self._network.layers]
        self.found = CheckpointFacts(
            backbone=type(module).__name__, outputs=self._network.head.out_features
        )
        self.key = _identity(module)

    def measure(
        self, workspace: Path, study: str, learner: str, wanted: Sequence[Measurement]
    ) -> None:
        """Take the measurements that the study lacks of this module."""
        loaded = _LoadedLive(workspace, study, learner, self._network)
        folder = loaded.learner.folder
        write_record(folder.training_path, TrainingRecord(device=loaded.device.type))
        for what in missing_measurements(folder, wanted):
            MEASURERS[what.kind](loaded, what, lambda done, total: None)


class _LoadedLive(Loaded):
    """A study's model whose network is the caller's module, and whose prefix only normalises."""

    def __init__(self, workspace: Path, study: str, learner: str, network: LiveNetwork) -> None:
        weight = network.head.weight
        super().__init__(workspace, study, learner, str(weight.device))
        added = self.learner.record.added
        assert added is not None
        network.keep_outputs(added.outputs)
        self.network = network  # type: ignore[assignment]
        self._mean, self._std = weight.new_tensor([added.mean, added.std]).view(2, 3, 1, 1)

    def feed(self, rows: pd.DataFrame, domain: str, shift: Shift | None = None) -> Feed:
        return PixelFeed(self.images(domain).pixels(rows, shift), None, self._normalised)

    def _normalised(self, images: Tensor) -> Tensor:
        return (images - self._mean) / self._std


def _identity(module: nn.Module) -> str:
    """Return a hash of a module's structure and weights."""
    digest = hashlib.sha256(repr(module).encode())
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:24]
