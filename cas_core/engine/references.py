"""Runs the references: vision models in the `transformers` format that turn images into features.

A reference sees the whole image, resized to a square. Its features are what it was trained to
describe an image by: a transformer's class token or attention pool, or a CNN's mean activation.
"""

import inspect
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cas_core.data.images import ImageReader
from cas_core.engine.device import choose_device, halving
from cas_core.errors import CasError
from cas_core.settings.tasks import EmbedImages, EmbedNames

_USUAL_SIZE = 224
_NAMES_AT_ONCE = 32


class Reference:
    """A reference network on a device."""

    def __init__(self, folder: Path, size: int | None, device: torch.device) -> None:
        import transformers  # takes seconds, and most workers never need it

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self._is_image_tower = hasattr(config, "vision_config")
            config = config.vision_config if self._is_image_tower else config
            model = transformers.AutoModel.from_pretrained(
                folder, config=config, dtype=torch.float32, trust_remote_code=False
            )
            processor = transformers.AutoImageProcessor.from_pretrained(
                folder, trust_remote_code=False
            )
        except Exception as error:  # each model checks its files in its own way
            cause = str(error).strip().splitlines()[0][:160]
            raise CasError(
                f"transformers cannot load the reference in {folder}: {cause}"
            ) from error
        self._model, self._device = model.eval().to(device), device
        self._size = size or getattr(config, "image_size", _USUAL_SIZE)
        self._mean = torch.tensor(processor.image_mean, device=device).view(-1, 1, 1)
        self._std = torch.tensor(processor.image_std, device=device).view(-1, 1, 1)
        resizable = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}

    @torch.inference_mode()
    def embed(self, images: list[Image.Image]) -> NDArray[np.float16]:
        """Return the features [n, d] of RGB images."""
        square = (self._size, self._size)
        pixels = np.stack([np.asarray(x.resize(square, Image.Resampling.BICUBIC)) for x in images])
        batch = torch.from_numpy(pixels).to(self._device).permute(0, 3, 1, 2) / 255
        return halving(self._features, (batch - self._mean) / self._std).half().cpu().numpy()

    def _features(self, batch: Tensor) -> Tensor:
        output = self._model(pixel_values=batch, **self._options)
        if self._is_image_tower:
            return output.pooler_output
        hidden = output.last_hidden_state
        return hidden.mean(dim=(2, 3)) if hidden.ndim == 4 else hidden[:, 0]


def embed_images(request: EmbedImages) -> list[NDArray[np.float16]]:
    """Return each reference's features of some images, which are decoded only once."""
    torch.set_num_threads(request.threads)
    reader, device = ImageReader(request.root, request.window), choose_device(request.device)
    images = [reader.open(path) for path in request.paths]
    return [_loaded(folder, size, device).embed(images) for folder, size in request.references]


@torch.inference_mode()
def embed_names(request: EmbedNames) -> NDArray[np.float16]:
    """Return SigLIP's features of the classes' names, in the space of its images'."""
    import transformers

    folder = request.folder
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.SiglipTextModel.from_pretrained(folder, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    phrases = [f"an image of a {name.replace('_', ' ')}." for name in request.names]
    length = model.config.max_position_embeddings  # it reads the last place
    tokens = tokenizer(
        phrases, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
    )
    batches = tokens["input_ids"].split(_NAMES_AT_ONCE)
    return torch.cat([model(input_ids=ids).pooler_output for ids in batches]).half().numpy()


_loaded = lru_cache(maxsize=2)(Reference)
