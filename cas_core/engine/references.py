"""Runs the references: vision models in the `transformers` format that turn images into features.

A reference sees the whole image, resized to a square. Its features are what it was trained to
describe an image by: a transformer's class token or attention pool, or a CNN's mean activation.
A GPU computes them in float16, unless the reference's numbers overflow there. A CPU takes float32,
and 8-bit integers for the two default references (`quantising.py`).
Images are decoded and resized in threads, one batch ahead of the networks.

SigLIP has a second tower, which puts phrases into the space of its images. So the classes' names
can vote, and concepts can be named (Zhai et al., "Sigmoid Loss for Language Image Pre-Training",
ICCV 2023).
"""

import inspect
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from cas_core.data.images import THREADS, ImageReader
from cas_core.data.saved_models import SIGLIP, SIGLIP_SIDE, reference_from_hub
from cas_core.engine.device import ahead, choose_device, halving, side_by_side
from cas_core.engine.feeds import as_images
from cas_core.errors import CasError
from cas_core.settings.tasks import EmbedCrops, EmbedImages, EmbedNames, EmbedPhrases
from cas_core.study.files import Arrays

_USUAL_SIZE = 224
_IMAGES_AT_ONCE = 256  # fewer where memory runs out
_IMAGES_A_CORE = 8  # at once: fewer would wait for the weights, and more not stay in its caches
_PHRASES_AT_ONCE = 32


class Reference:
    """A reference network on a device. Only the default ones are given a `size`."""

    def __init__(
        self, folder: Path, size: int | None, device: torch.device, in_floats: bool = False
    ) -> None:
        self._folder, self._device = folder, device
        model, processor, self._is_image_tower = _load(folder)
        if device.type != "cpu" and _fits_float16(model):
            model = model.half()
        if device.type == "cpu" and size and not in_floats:
            from cas_core.engine.quantising import quantise  # a GPU machine needs no ONNX

            quantise(model.encoder)
        self._model = model.to(device)
        self._size = size or getattr(model.config, "image_size", _USUAL_SIZE)
        self._mean = torch.tensor(processor.image_mean, device=device).view(-1, 1, 1)
        self._std = torch.tensor(processor.image_std, device=device).view(-1, 1, 1)
        resizable = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}

    def square(self, image: Image.Image) -> NDArray[np.uint8]:
        """Return an RGB image as this reference sees it, [size, size, 3]."""
        return np.asarray(image.resize((self._size, self._size), Image.Resampling.BICUBIC))

    def embed_squares(self, pixels: NDArray[np.uint8]) -> NDArray[np.float16]:
        """Return the features [n, d] of images [n, size, size, 3] that come from `square`."""
        return self.embed_batch(torch.from_numpy(pixels).permute(0, 3, 1, 2)).half().numpy()

    def embed_batch(self, batch: Tensor) -> Tensor:
        """Return the features [n, d] of images [n, 3, size, size], which are bytes or in 0..1."""
        if self._device.type == "cpu":
            cores = torch.get_num_threads()
            rounds = math.ceil(len(batch) / (cores * _IMAGES_A_CORE))
            parts = batch.tensor_split(min(rounds * cores, len(batch)))
            return side_by_side(self._features, parts, cores)
        features = halving(self._features, batch).cpu().float()
        if self._model.dtype == torch.float16 and not features.isfinite().all():
            self._model = _load(self._folder)[0].to(self._device)  # in float32 from now on
            return self.embed_batch(batch)
        return features

    @torch.no_grad()
    def _features(self, batch: Tensor) -> Tensor:
        images = batch.to(self._device)
        if images.dtype == torch.uint8:  # bytes reach a GPU four times as fast
            images = images / 255
        inputs = ((images - self._mean) / self._std).to(self._model.dtype)
        output = self._model(pixel_values=inputs, **self._options)
        if self._is_image_tower:
            return output.pooler_output
        hidden = output.last_hidden_state
        return hidden.mean(dim=(2, 3)) if hidden.ndim == 4 else hidden[:, 0]


class TextTower:
    """The half of a SigLIP that reads phrases. They are few, so it stays on the CPU."""

    def __init__(self, folder: Path) -> None:
        with _loading(folder) as transformers:
            model = transformers.SiglipTextModel.from_pretrained(folder, dtype=torch.float32)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._model, self._tokenizer = model.eval(), tokenizer

    @torch.inference_mode()
    def embed(self, phrases: Sequence[str]) -> Tensor:
        """Return the phrases' features [n, d]."""
        # It reads a phrase off its last position, so that must be padded just as in training.
        length = self._model.config.max_position_embeddings
        tokens = self._tokenizer(
            list(phrases),
            padding="max_length",
            max_length=length,
            truncation=True,
            return_tensors="pt",
        )
        batches = tokens["input_ids"].split(_PHRASES_AT_ONCE)
        return torch.cat([self._model(input_ids=ids).pooler_output for ids in batches])


def embed_images(request: EmbedImages) -> list[NDArray[np.float16]]:
    """Return each reference's features of some images, which are decoded only once."""
    torch.set_num_threads(request.threads)
    reader, device = ImageReader(request.root, request.window), choose_device(request.device)
    references = [
        _loaded(folder, size, device, request.in_floats) for folder, size in request.references
    ]

    def squares(path: str) -> list[NDArray[np.uint8]]:
        image = reader.open(path)
        return [reference.square(image) for reference in references]

    def decode(start: int) -> list[NDArray[np.uint8]]:
        with ThreadPoolExecutor(THREADS) as threads:
            by_image = threads.map(squares, request.paths[start : start + _IMAGES_AT_ONCE])
            return [np.stack(of_reference) for of_reference in zip(*by_image, strict=True)]

    features: list[list[NDArray[np.float16]]] = [[] for _ in references]
    for batches in ahead(decode, range(0, len(request.paths), _IMAGES_AT_ONCE)):
        for found, reference, pixels in zip(features, references, batches, strict=True):
            found.append(reference.embed_squares(pixels))
    return [np.concatenate(found) for found in features]


def embed_names(request: EmbedNames) -> NDArray[np.float16]:
    """Return a reference's features of the classes' names."""
    phrases = [f"an image of a {name.replace('_', ' ')}." for name in request.names]
    return TextTower(request.folder).embed(phrases).half().numpy()


def embed_crops(request: EmbedCrops) -> Arrays:
    """Return SigLIP's embeddings of concepts' crops, at unit length."""
    crops = F.interpolate(as_images(torch.tensor(request.pixels)), SIGLIP_SIDE, mode="bicubic")
    siglip = _loaded(reference_from_hub(SIGLIP), SIGLIP_SIDE, choose_device(None), False)
    return {"embeddings": F.normalize(siglip.embed_batch(crops)).numpy()}


def embed_phrases(request: EmbedPhrases) -> Arrays:
    """Return SigLIP's embeddings of phrases, at unit length."""
    tower = _loaded_text_tower(reference_from_hub(SIGLIP))
    return {"embeddings": F.normalize(tower.embed(request.phrases)).numpy()}


def _load(folder: Path) -> tuple[Any, Any, bool]:
    """Return the vision model in float32, its processor, and whether it is one of two towers."""
    with _loading(folder) as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        is_image_tower = hasattr(config, "vision_config")
        config = config.vision_config if is_image_tower else config
        model = transformers.AutoModel.from_pretrained(
            folder, config=config, dtype=torch.float32, trust_remote_code=False
        )
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    return model.eval(), processor, is_image_tower


def _fits_float16(model: torch.nn.Module) -> bool:
    """A batch norm's variance may not, and as infinity it would silence its channel unnoticed."""
    weights = (x for x in model.state_dict().values() if x.is_floating_point())
    return all(x.half().isfinite().all() for x in weights)


@contextmanager
def _loading(folder: Path) -> Iterator[Any]:
    """Give `transformers`, silenced. Whatever it raises within becomes one line."""
    import transformers  # takes seconds, and most workers never need it

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # each model checks its files in its own way
        cause = str(error).strip().partition("\n")[0][:160]
        raise CasError(f"transformers cannot load the reference in {folder}: {cause}") from error


_loaded = lru_cache(maxsize=2)(Reference)
_loaded_text_tower = cache(TextTower)
