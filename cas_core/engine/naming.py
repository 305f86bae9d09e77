"""SigLIP's two towers, which put crops and phrases into one space so that concepts can be named.

Source: Zhai et al., "Sigmoid Loss for Language Image Pre-Training", ICCV 2023.
"""

from functools import cache
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from torch.nn import functional as F

from cas_core.engine.device import choose_device
from cas_core.engine.feeds import as_images
from cas_core.errors import CasError
from cas_core.settings.tasks import EmbedCrops, EmbedPhrases
from cas_core.study.files import Arrays

# The shipped embeddings of the vocabulary are of exactly these weights.
_REPOSITORY = "google/siglip-base-patch16-224"
_REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
# SigLIP reads a phrase off its last position, so it must be padded just as in training.
_TOKENS, _PADDING = 64, 1
# Pixels. This takes half of the time of SigLIP's own 224, with nearly the same embeddings (cosine
# 0.92). At 128 they are no longer alike (0.68).
_SIDE = 160


@torch.inference_mode()
def embed_crops(request: EmbedCrops) -> Arrays:
    """Return the crops' embeddings, at unit length."""
    tower = _tower("SiglipVisionModel")
    images = 2 * as_images(torch.tensor(request.pixels)).to(tower.device) - 1
    images = F.interpolate(images, _SIDE, mode="bicubic")
    output = tower(pixel_values=images, interpolate_pos_encoding=True).pooler_output
    return {"embeddings": F.normalize(output).cpu().numpy()}


@torch.inference_mode()
def embed_phrases(request: EmbedPhrases) -> Arrays:
    """Return the phrases' embeddings, at unit length."""
    tower = _tower("SiglipTextModel")
    tokens = [each.ids for each in _tokenizer().encode_batch(list(request.phrases))]
    output = tower(input_ids=torch.tensor(tokens, device=tower.device)).pooler_output
    return {"embeddings": F.normalize(output).cpu().numpy()}


@cache
def _tower(name: str) -> Any:
    try:
        import transformers  # takes seconds, and most workers never need it

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        tower = getattr(transformers, name).from_pretrained(_REPOSITORY, revision=_REVISION)
    except (ImportError, OSError) as error:
        raise _unavailable(error) from error
    return tower.eval().to(choose_device(None))


@cache
def _tokenizer() -> Any:
    from tokenizers import Tokenizer  # it comes with transformers

    try:
        path = hf_hub_download(_REPOSITORY, "tokenizer.json", revision=_REVISION)
    except OSError as error:
        raise _unavailable(error) from error
    tokenizer = Tokenizer.from_file(path)
    tokenizer.enable_truncation(_TOKENS)
    tokenizer.enable_padding(length=_TOKENS, pad_id=_PADDING)
    return tokenizer


def _unavailable(error: Exception) -> CasError:
    cause = str(error).strip().partition("\n")[0]
    return CasError(f"Names need {_REPOSITORY}, which could not be loaded: {cause}")
