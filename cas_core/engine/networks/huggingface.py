"""Models in the `transformers` library's format.

Its ViTs and ResNets of the usual sizes load into timm's, which have the fast paths. Any other is
built by that library, from its own classes only.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cas_core.errors import CasError
from cas_core.settings.models import Build


class HubBackbone(NamedTuple):
    """A backbone whose weights are in that format, and load into a model of timm's."""

    repository: str
    architecture: str  # timm's name
    norm_epsilon: float


CHECKPOINTS = {
    "vit_base": HubBackbone("google/vit-base-patch16-224", "vit_base_patch16_224", 1e-12),
    "dinov2_small": HubBackbone("facebook/dinov2-small", "vit_small_patch14_dinov2", 1e-6),
}

# By width, depth, heads and patch size.
_VITS = {
    (192, 12, 3, 16): "vit_tiny_patch16_224",
    (384, 12, 6, 16): "vit_small_patch16_224",
    (768, 12, 12, 16): "vit_base",
    (768, 12, 12, 32): "vit_base_patch32_224",
    (1024, 24, 16, 16): "vit_large_patch16_224",
}
_RESNETS = {
    ("basic", 2, 2, 2, 2): "resnet18",
    ("basic", 3, 4, 6, 3): "resnet34",
    ("bottleneck", 2, 2, 2, 2): "resnet26",
    ("bottleneck", 3, 4, 6, 3): "resnet50",
    ("bottleneck", 3, 4, 23, 3): "resnet101",
    ("bottleneck", 3, 8, 36, 3): "resnet152",
}

# Files have the names of the library's version 4. Its version 5 uses others in memory.
_VIT_RENAMES: tuple[tuple[str, Any], ...] = (
    (r"embeddings\.position_embeddings", "pos_embed"),
    (r"embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"embeddings\.(?=\w+_token)", ""),
    (r"\b(encoder\.layer|layers)(?=\.\d)", "blocks"),
    (r"\blayernorm\.", "norm."),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.(?:attention\.([qkv])[a-z]+|([qkv])_proj)", r"attn.\1\2_part"),
    (r"attention\.(output\.dense|o_proj)", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
)
_RESNET_RENAMES: tuple[tuple[str, Any], ...] = (
    (r"embedder\.embedder\.", "layer.0."),
    (r"encoder\.stages\.(\d)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)
_CLASSIFIER = re.compile(r"classifier(\.\d)?\.weight$")
# These choose code, some of it from the hub, or say nothing of the architecture.
_UNUSED_SETTINGS = re.compile(
    r"_.*|.*_implementation|auto_map|custom_pipelines|quantization_config|(torch_)?dtype"
    r"|transformers_\w+|id2label|label2id|output_(attentions|hidden_states)|return_dict|torchscript"
)


def import_transformers() -> Any:
    """Import the library, which takes seconds that most models need not wait, and quiet it."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def is_in_hub_format(state: Mapping[str, Tensor]) -> bool:
    """Return whether these are a ViT's or a ResNet's weights under the library's names."""
    return any("patch_embeddings" in key or "embedder.embedder." in key for key in state)


def in_timm_format(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys and join q, k and v. A state in timm's format passes unchanged."""
    if not is_in_hub_format(state):
        return dict(state)
    renames = _VIT_RENAMES if any("patch_embeddings" in key for key in state) else _RESNET_RENAMES
    renamed = {}
    for key, tensor in state.items():
        for pattern, replacement in renames:
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    for key in [key for key in renamed if "attn.q_part." in key]:
        names = [key.replace("q_part", f"{part}_part") for part in "qkv"]
        if all(name in renamed for name in names):
            renamed[key.replace("q_part", "qkv")] = torch.cat([renamed.pop(n) for n in names])
    return renamed


def timm_twin(config: Mapping[str, Any]) -> tuple[str, Build] | None:
    """Return timm's model with the same function, provided that the weights fit it."""
    said, kind = config.get, config["model_type"]
    if kind == "vit" and said("hidden_act", "gelu") == "gelu":
        usual = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12}
        shape = (*(said(key, value) for key, value in usual.items()), said("patch_size", 16))
        if name := next((name for known, name in _VITS.items() if known == shape), None):
            epsilon = said("layer_norm_eps", 1e-12)
            own = CHECKPOINTS[name].norm_epsilon if name in CHECKPOINTS else 1e-6
            return name, Build(norm_epsilon=None if epsilon == own else epsilon)
    moved_stride = said("downsample_in_first_stage") or said("downsample_in_bottleneck")
    if kind == "resnet" and said("hidden_act", "relu") == "relu" and not moved_stride:
        name = _RESNETS.get((said("layer_type", "bottleneck"), *said("depths", (3, 4, 6, 3))))
        return (name, Build()) if name else None
    return None


def build_of(config: Mapping[str, Any], state: Mapping[str, Tensor] | None = None) -> Build:
    """Return the build of a config, with as many outputs as the weights have.

    The config may be that of the model that these weights were tuned from.
    """
    heads = [tensor for key, tensor in (state or {}).items() if _CLASSIFIER.search(key)]
    count = len(heads[-1] if heads else config.get("id2label") or ())
    labels = {"num_labels": count} if count else {}
    return Build(config=json.dumps(_architecture(config) | labels, sort_keys=True))


def from_config(config: Mapping[str, Any]) -> Any:
    """Return the config's image classifier, with random weights."""
    if config["model_type"] == "timm_wrapper":  # whose settings may name any file
        raise CasError("Its config.json lacks timm's architecture and pretrained_cfg.")
    transformers = import_transformers()
    try:
        settings = transformers.AutoConfig.for_model(**_architecture(config))
        auto = transformers.AutoModelForImageClassification
        return auto.from_config(settings, trust_remote_code=False)
    except Exception as error:  # each model's config checks itself in its own way
        raise CasError(
            f"transformers cannot build an image classifier of the type {config['model_type']!r} "
            f"({str(error).splitlines()[0][:120]}). Build it with --factory."
        ) from error


def with_weights(model: Any, state: Mapping[str, Tensor], needs_classifier: bool) -> Any:
    """Return a model like `model` with these weights. The library renames older entries."""
    base = f"{model.base_model_prefix}."
    prefix = next((key.partition(base)[0] for key in state if f".{base}" in key), "")
    loaded, faults = type(model).from_pretrained(
        None,
        config=model.config,
        state_dict={key.removeprefix(prefix): tensor for key, tensor in state.items()},
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    lacking = [*faults["missing_keys"], *(key for key, *_ in faults["mismatched_keys"])]
    spare = [key for key in faults["unexpected_keys"] if "pooler." not in key]
    if wrong := sorted(k for k in (*lacking, *spare) if needs_classifier or k.startswith(base)):
        raise CasError(
            f"{len(wrong)} of its entries do not fit its config.json, such as "
            f"{', '.join(wrong[:3])}. For a model with other layers, use --factory."
        )
    return loaded


def _architecture(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config without the settings that choose code or change no output."""
    return {
        key: _architecture(value) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if not _UNUSED_SETTINGS.fullmatch(key)
    }
