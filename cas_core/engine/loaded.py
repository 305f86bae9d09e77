"""A stored model in a worker: its network, and its images as tensors."""

import shlex
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import torch
from filelock import FileLock
from torch import Tensor

from cas_core.data.catalog import Catalog
from cas_core.data.images import ImageReader
from cas_core.data.splits import training_rows, validation_rows
from cas_core.engine.device import choose_device
from cas_core.engine.feeds import Feed, Images
from cas_core.engine.networks.backbone import Backbone, Normalisation
from cas_core.engine.networks.network import Network
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.training.batches import TrainingData
from cas_core.engine.training.loop import StepProgress, pretrain
from cas_core.engine.training.state import build_network
from cas_core.errors import CasError
from cas_core.settings.measurements import Shift
from cas_core.settings.plugins import factory_for
from cas_core.study.files import Arrays, read_arrays, write_arrays
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace


@lru_cache(maxsize=3)
def _shared_backbone(device: torch.device, *arguments: Any) -> Backbone:
    """Return one backbone for each device, since using it there moves it there."""
    return load_backbone(*arguments)


def as_arrays(state: dict[str, Tensor]) -> Arrays:
    """Return a state dict on the CPU as NumPy arrays, which is how a study stores it."""
    return {name: tensor.numpy() for name, tensor in state.items()}


class Loaded:
    """One model of a study, on a device. Each part is loaded on first use."""

    def __init__(
        self, workspace: Path, study: str, learner: str, device: str | None = None
    ) -> None:
        self.study = read_study(Workspace(workspace), study)
        self.learner = self.study.learner(learner)
        self.device = choose_device(device)
        self.drawn_classes: dict[str, list[int]] = {}  # as its task gives them

    def catalog(self, domain: str | None = None) -> Catalog:
        """Return the catalog that holds a domain; by default, the sources'."""
        return self.study.catalog(self.study.catalog_of(self.learner, domain))

    def images(self, domain: str | None = None) -> Images:
        """Return the images of a domain's catalog, as this model sees them."""
        record = self.study.catalog_of(self.learner, domain)
        reader = ImageReader(self.study.image_root(record), record.window)
        preprocessing = self.learner.spec.recipe.preprocessing
        return Images(reader, self.learner.cache, preprocessing, self.device)

    def feed(self, rows: pd.DataFrame, domain: str, shift: Shift | None = None) -> Feed:
        """Return the network's input for rows of `domain`'s catalog. Whole splits share shards."""
        return self.images(domain).feed(rows, self.network.backbone, shift)

    @cached_property
    def training_data(self) -> TrainingData:
        """The fold's source images."""
        catalog, fold = self.catalog(), self.learner.fold
        return TrainingData(
            self.images(), training_rows(catalog, fold), validation_rows(catalog, fold)
        )

    @cached_property
    def backbone(self) -> Backbone:
        """The backbone as it was before this model's training. Other models share it."""
        spec = self.learner.spec
        if spec.build.factory:
            factory_for(spec.build)  # a cluster's worker may hold the model from an earlier run
        size = spec.recipe.preprocessing.size
        added = self.learner.record.added
        colours = Normalisation(added.mean, added.std) if added else None
        weights = self._backbone_weights()
        sites = spec.recipe.sites
        return _shared_backbone(
            self.device, spec.backbone, sites, size, weights, colours, spec.build
        )

    @cached_property
    def network(self) -> Network:
        """The trained network, in eval mode."""
        if not self.learner.folder.has_weights():
            raise CasError(f"The study holds no weights for {self.learner.id}.")
        self._require_same_backbone()
        state = read_arrays(self.learner.folder.weights_path)
        network = build_network(self.learner.spec, self.backbone, len(self.learner.classes))
        # An added model's backbone is as it came, so its own file holds only the head.
        kept = network.state_dict() if self.learner.record.added else {}
        try:
            network.load_own_state(kept | {k: torch.from_numpy(x) for k, x in state.items()})
        except RuntimeError as error:
            raise CasError(
                f"The weights of {self.learner.id} do not fit the network that is built for it now."
            ) from error
        return network.to(self.device).eval()

    def pretrain_if_first(self, progress: StepProgress) -> None:
        """Train `convnet` on the fold's sources, unless another of its models has done so."""
        spec = self.learner.spec
        if key := self.learner.record.pretrained:
            path = self.study.folder.weights_path(key)
            with FileLock(self.study.workspace.runs_path(self.study.name) / f"{key}.lock"):
                if not path.exists():
                    classes = len(self.learner.classes)
                    state = pretrain(spec.recipe, classes, self.training_data, progress)
                    write_arrays(path, as_arrays(state))
                    _shared_backbone.cache_clear()  # it may hold a lost one from the same path

    def _require_same_backbone(self) -> None:
        """Refuse a backbone whose weights have changed, on the hub or by being trained again."""
        learner = self.learner
        if learner.spec.ratio and not learner.folder.fits(self.backbone.magnitude):
            remedy = "Its training.json names the versions it used."
            if learner.record.pretrained and not learner.record.repaired:
                command = shlex.join(["cas", "extend", self.study.name, learner.id])
                remedy = f"`{command}` trains it again."
            raise CasError(
                f"The weights of {learner.spec.backbone} are not those that "
                f"{learner.id} was trained on. {remedy}"
            )

    def _backbone_weights(self) -> Path | Literal["pretrained", "random"]:
        spec = self.learner.spec
        if key := self.learner.record.backbone_key:
            return self.study.folder.weights_path(key)
        return "random" if spec.backbone == "convnet" else "pretrained"


@lru_cache(maxsize=16)
def _kept(workspace: Path, study: str, learner: str, state: object) -> Loaded:
    return Loaded(workspace, study, learner)


def warm(workspace: Path, study: str, learner: str) -> Loaded:
    """Return a model that is kept from one question to the next, until the study changes."""
    return _kept(workspace, study, learner, read_study(Workspace(workspace), study))
