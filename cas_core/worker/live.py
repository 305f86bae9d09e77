"""Measures a caller's own module, by the code that measures every model."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

from cas_core.errors import CasError
from cas_core.feeds.feed import Feed, PixelFeed
from cas_core.models.live import LiveNetwork
from cas_core.spec.added import Found
from cas_core.spec.measure import Measurement, Shift
from cas_core.store.files import write_record
from cas_core.store.records import TrainingRecord
from cas_core.store.upkeep import missing_measurements
from cas_core.worker.loaded import Loaded
from cas_core.worker.measure import MEASURERS


class Live:
    """A module that has been checked on images of the size that it will see."""

    def __init__(self, module: nn.Module, sites: Sequence[str], image_size: int) -> None:
        weight = next(module.parameters(), None) if isinstance(module, nn.Module) else None
        if weight is None or weight.dtype != torch.float32:
            raise CasError("The model must be a torch.nn.Module with float32 weights.")
        example = weight.new_zeros(2, 3, image_size, image_size)
        try:
            self._network = LiveNetwork(
                module, [sites] if isinstance(sites, str) else sites, example
            )
        except (RuntimeError, AssertionError) as error:
            raise CasError(f"The module fails on images of {image_size} px: {error}") from error
        self.sites = [layer.site for layer in self._network.layers]
        self.found = Found(backbone=type(module).__name__, outputs=self._network.head.out_features)
        self.key = _identity(module)

    def measure(
        self, workspace: Path, study: str, learner: str, wanted: Sequence[Measurement]
    ) -> None:
        loaded = _LoadedLive(workspace, study, learner, self._network)
        folder = loaded.learner.folder
        write_record(folder.training_path, TrainingRecord(device=loaded.device.type))
        for what in missing_measurements(folder, wanted):
            MEASURERS[what.kind](loaded, what, lambda done, total: None)


class _LoadedLive(Loaded):
    def __init__(self, workspace: Path, study: str, learner: str, network: LiveNetwork) -> None:
        weight = network.head.weight
        super().__init__(workspace, study, learner, str(weight.device))
        added = self.learner.record.added
        assert added is not None
        network.keep_outputs(added.outputs)
        self.network = network  # type: ignore[assignment]
        self._mean, self._std = weight.new_tensor([added.mean, added.std]).view(2, 3, 1, 1)

    def feed(self, rows: pd.DataFrame, domain: str, shift: Shift | None = None) -> Feed:
        return PixelFeed(self.images(domain).pixels(rows, shift), self._normalised)

    def _normalised(self, images: Tensor) -> Tensor:
        return (images - self._mean) / self._std


def _identity(module: nn.Module) -> str:
    digest = hashlib.sha256(repr(module).encode())
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:24]
