"""One model as one file: our own safetensors, ONNX, or the state dict that it came as."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cas_core.data.images import decode
from cas_core.data.preprocessing import preprocess
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.feeds import as_images
from cas_core.engine.loaded import Loaded, as_arrays
from cas_core.engine.networks.architectures import FactoryArgument, given_factory
from cas_core.engine.networks.backbone import Normalisation
from cas_core.engine.networks.hooks import Hooks
from cas_core.engine.networks.network import Network
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.networks.saved_keys import saved_state
from cas_core.engine.training.state import build_network
from cas_core.errors import CasError
from cas_core.settings.added import KEPT_HEAD, Mean, SavedKeys, Std
from cas_core.settings.base import Settings
from cas_core.settings.measurements import FULL, Window
from cas_core.settings.models import LearnerSpec
from cas_core.settings.tasks import ExportFormat, ExportModel
from cas_core.study.files import DamagedFile, read_arrays, read_header, write_arrays, write_bytes
from cas_core.study.migrations import FORMAT_VERSION, exported_model

_CHECKED_IMAGES = 16
# Of the largest logit. Runtimes differ by about a hundredth of this in float32.
_TOLERANCE = 1e-3


class ExportHeader(Settings):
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
    """Takes images [n, 3, h, w] of RGB in 0..1, and gives a logit for each of its `classes`."""

    def __init__(self, header: ExportHeader, network: Network) -> None:
        super().__init__()
        self.classes, self.network = header.classes, network
        self._preprocessing, self._window = header.spec.recipe.preprocessing, header.window

    def prepare(self, files: Iterable[str | Path]) -> Tensor:
        """Return a batch of image files, decoded and resized as the study's were."""
        images = (decode(Path(file).read_bytes(), self._window) for file in files)
        pixels = np.stack([preprocess(image, self._preprocessing) for image in images])
        return as_images(torch.from_numpy(pixels)).to(self.network.head.weight)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits [n, classes]."""
        return self.network(self.network.backbone.prefix(images))


class _OnePass(nn.Module):
    """A network from images to logits, in a form that torch can export.

    The parts of a model without a layout each abandon a pass, which the exporter cannot follow.
    Such a model runs whole instead, with its taps as hooks.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, backbone, self._hooks = network, network.backbone, None
        if backbone.sites and not backbone.layout:
            sites = [site.name for site in backbone.sites]
            self._hooks = Hooks(backbone.model, backbone.readout, sites, backbone.examples())

    def forward(self, images: Tensor) -> Tensor:
        network = self.network
        if self._hooks is None:
            return network(network.backbone.prefix(images))

        def tapped(layer: int, channels: Tensor) -> Tensor:
            return network.taps[layer](channels[..., 0])[..., None]

        trace = self._hooks.trace(network.backbone.model_inputs(images), tapped)
        return network.head(network.projection(trace.features))


def export(request: ExportModel) -> None:
    """Write a model to a file. Nothing is written unless all of it succeeds."""
    _WRITERS[request.format](Loaded(*request.model, "cpu"), request.path)


def load(path: Path, factory: FactoryArgument = None) -> Classifier:
    """Return the frozen classifier in one of our safetensors files."""
    try:
        stored, arrays = read_header(path), read_arrays(path)
        if stored["format_version"] > FORMAT_VERSION:
            raise CasError(f"{path} has a later format. Upgrade this package to load it.")
        header = ExportHeader(**exported_model(stored))
        name = header.spec.build.factory
        if name and not factory:
            raise CasError(
                f"{path} needs its model's own code, which a file never runs. Pass what you gave "
                f"--factory: load_model(path, factory={name!r})."
            )
        with given_factory(factory):
            network = _network(header, {k: torch.from_numpy(v) for k, v in arrays.items()})
    except OSError as error:
        raise CasError(f"Cannot read {path}: {error}") from error
    except (DamagedFile, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise CasError(
            f"{path} is damaged, or is no file from `cas export-model -o FILE.safetensors`."
        ) from error
    return Classifier(header, network).eval().requires_grad_(False)


def _network(header: ExportHeader, state: dict[str, Tensor]) -> Network:
    spec, recipe, start = header.spec, header.spec.recipe, "backbone.model."
    weights = {k.removeprefix(start): v for k, v in state.items() if k.startswith(start)}
    size, colours = recipe.preprocessing.size, Normalisation(header.mean, header.std)
    backbone = load_backbone(spec.backbone, recipe.sites, size, weights, colours, spec.build)
    network = build_network(spec, backbone, len(header.classes))
    network.load_state_dict(state)
    return network


def _header(loaded: Loaded) -> ExportHeader:
    learner, backbone = loaded.learner, loaded.network.backbone
    return ExportHeader(
        format_version=FORMAT_VERSION,
        learner=learner.id,
        # A hub's name would need the hub to say what it stands for.
        spec=learner.spec.replace(backbone=backbone.name, build=backbone.build),
        classes=learner.classes,
        sources=learner.fold.sources,
        window=loaded.study.catalog_of(learner).window,
        mean=tuple(backbone.mean.flatten().tolist()),
        std=tuple(backbone.std.flatten().tolist()),
    )


def _write_safetensors(loaded: Loaded, path: Path) -> None:
    arrays = as_arrays(loaded.network.state_dict())
    write_arrays(path, arrays, _header(loaded).model_dump(mode="json"))


def _write_onnx(loaded: Loaded, path: Path) -> None:
    """Write ONNX from RGB in 0..1 to logits, if it gives the model's logits on source images."""
    header, catalog = _header(loaded), loaded.catalog()
    rows = catalog.images[catalog.images["domain"].isin(header.sources)]
    feeds = loaded.images()
    images = feeds.to_images(feeds.decode(rows.nsmallest(_CHECKED_IMAGES, "id"))).contiguous()
    network = loaded.network
    with measuring(network):
        expected = network(network.backbone.prefix(images)).numpy()
    metadata = {
        "classes": json.dumps(header.classes),
        "preprocessing": header.spec.recipe.preprocessing.model_dump_json(),
        "window": header.window,
        "model": header.learner,
    }
    content = _as_onnx(network, torch.cat([images[:1]] * 2), metadata)
    gap = np.abs(_run_onnx(content, images.numpy()) - expected).max()
    if not gap <= _TOLERANCE * np.abs(expected).max():
        raise CasError(
            f"As ONNX, the model's logits are off by up to {gap:.2g} on {len(images)} of its "
            "source images, so no file was written. Export it in another format."
        )
    write_bytes(path, content)


def _as_onnx(network: Network, example: Tensor, metadata: dict[str, str]) -> bytes:
    whole = _OnePass(network).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program: Any = torch.onnx.export(
                whole,
                (example,),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0][:160]
        raise CasError(f"torch cannot write this model as ONNX: {cause}") from error
    # The exporter notes each operation's stack trace, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props.update(metadata)
    return program.model_proto.SerializeToString()


def _run_onnx(content: bytes, images: np.ndarray) -> np.ndarray:
    """Return onnxruntime's logits. The first image goes alone, to try two sizes of batch."""
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        batches = [batch for batch in np.split(images, [1]) if len(batch)]
        return np.concatenate([session.run(None, {"images": batch})[0] for batch in batches])
    except Exception as error:  # its errors share no base class
        cause = str(error).strip().splitlines()[0][:160]
        raise CasError(f"onnxruntime cannot run this model: {cause}") from error


def _write_state_dict(loaded: Loaded, path: Path) -> None:
    """Write an added model's state dict under its checkpoint's keys, with its present head."""
    learner, added = loaded.learner, loaded.learner.record.added
    assert added is not None
    file = loaded.study.folder.weights_path(str(learner.spec.weights))
    keys = SavedKeys(**read_header(file)["saved_keys"])
    kept = {name: torch.from_numpy(array) for name, array in read_arrays(file).items()}
    present, outputs = read_arrays(learner.folder.weights_path), list(added.outputs)

    def change(name: str) -> Tensor:
        """Return what a repair added. Outputs whose class the study lacks stay as they were."""
        saved = kept[KEPT_HEAD + name]
        changed = saved.clone()
        changed[outputs] = torch.from_numpy(present[f"head.{name}"])
        return changed - saved

    content = io.BytesIO()
    torch.save(saved_state(keys, kept, (change("weight"), change("bias"))), content)
    write_bytes(path, content.getvalue())


_WRITERS: dict[ExportFormat, Callable[[Loaded, Path], None]] = {
    "safetensors": _write_safetensors,
    "onnx": _write_onnx,
    "state_dict": _write_state_dict,
}
