"""One model as one safetensors file, and the classifier that such a file becomes."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from cas_core.data.images import decode
from cas_core.data.preprocessing import preprocess
from cas_core.engine.feeds import as_images
from cas_core.engine.loaded import Loaded, as_arrays
from cas_core.engine.networks.architectures import Given, given_factory
from cas_core.engine.networks.backbone import Normalisation
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.training.state import build_network
from cas_core.errors import CasError
from cas_core.settings.added import Mean, Std
from cas_core.settings.base import Settings
from cas_core.settings.measurements import FULL, Window
from cas_core.settings.models import LearnerSpec
from cas_core.study.files import DamagedFile, read_arrays, read_header, write_arrays
from cas_core.study.migrations import FORMAT_VERSION, exported_model


class Card(Settings):
    """The file's header: all that is needed to build the network around its weights."""

    format_version: int
    learner: str
    spec: LearnerSpec
    classes: tuple[str, ...]
    sources: tuple[str, ...]
    mean: Mean
    std: Std
    window: Window = FULL  # the only one before it could be chosen


class Classifier(nn.Module):
    """Takes images [n, 3, h, w] in 0..1, and gives a logit for each of its `classes`."""

    def __init__(self, card: Card, state: dict[str, Tensor]) -> None:
        super().__init__()
        recipe, colours = card.spec.recipe, Normalisation(card.mean, card.std)
        self.classes = card.classes
        self._preprocessing, self._window = recipe.preprocessing, card.window
        spec, size = card.spec, recipe.preprocessing.size
        frozen = "backbone.model."
        own = {k.removeprefix(frozen): v for k, v in state.items() if k.startswith(frozen)}
        backbone = load_backbone(spec.backbone, recipe.sites, size, own, colours, spec.build)
        self.network = build_network(spec, backbone, len(card.classes))
        self.network.load_state_dict(state)

    def prepare(self, files: Iterable[str | Path]) -> Tensor:
        """A batch of image files, decoded and resized as the study's were."""
        images = (decode(Path(file).read_bytes(), self._window) for file in files)
        pixels = np.stack([preprocess(image, self._preprocessing) for image in images])
        return as_images(torch.from_numpy(pixels)).to(self.network.head.weight)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.network.backbone.prefix(images))


def save(workspace: Path, study: str, learner: str, path: Path) -> None:
    loaded = Loaded(workspace, study, learner, "cpu")
    network, found = loaded.network, loaded.learner
    card = Card(
        format_version=FORMAT_VERSION,
        learner=found.id,
        # A hub's name would need the hub to say what it stands for.
        spec=found.spec.replace(backbone=network.backbone.name, build=network.backbone.build),
        classes=found.classes,
        sources=found.fold.sources,
        window=loaded.study.catalog_of(found).window,
        mean=tuple(network.backbone.mean.flatten().tolist()),
        std=tuple(network.backbone.std.flatten().tolist()),
    )
    write_arrays(path, as_arrays(network.state_dict()), card.model_dump(mode="json"))


def load(path: Path, factory: Given = None) -> Classifier:
    try:
        header, state = read_header(path), read_arrays(path)
        if header["format_version"] > FORMAT_VERSION:
            raise CasError(f"{path} has a later format. Upgrade cas-dashboard to load it.")
        card = Card(**exported_model(header))
        if (name := card.spec.build.factory) and not factory:
            raise CasError(
                f"{path} needs its model's own code, which a file never runs. Pass what you gave "
                f"--factory: load_model(path, factory={name!r})."
            )
        with given_factory(factory):
            classifier = Classifier(card, {k: torch.from_numpy(v) for k, v in state.items()})
    except OSError as error:
        raise CasError(f"Cannot read {path}: {error}") from error
    except (DamagedFile, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise CasError(f"{path} is damaged, or is no file from `cas export-model`.") from error
    return classifier.eval().requires_grad_(False)
