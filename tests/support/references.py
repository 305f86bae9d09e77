"""Tiny references in the `transformers` format, which stand in for the real ones."""

import numpy as np
import torch

from cas_core.settings.tasks import EmbedImages


def write_references(folder):
    """Return their folders. They are random CNNs, which tell plain shapes and colours apart."""
    import transformers

    folders = []
    for seed in range(2):
        torch.manual_seed(seed)
        config = transformers.ResNetConfig(
            embedding_size=16,
            hidden_sizes=[32, 64],
            depths=[1, 1],
            layer_type="basic",
            image_size=32,
        )
        folders.append(folder / f"eye-{seed}")
        transformers.ResNetModel(config).save_pretrained(folders[-1])
        transformers.ConvNextImageProcessor().save_pretrained(folders[-1])
    return folders


def write_transformers(folder):
    """Return the folders of a tiny SigLIP and a tiny DINOv2, with random weights."""
    import transformers

    torch.manual_seed(0)
    tower = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = tower | {"image_size": 32, "patch_size": 8}
    configs = {
        "siglip": transformers.SiglipConfig(vision_config=vision, text_config=tower),
        "dinov2": transformers.Dinov2Config(**vision),
    }
    for name, config in configs.items():
        transformers.AutoModel.from_config(config).save_pretrained(folder / name)
        transformers.SiglipImageProcessor().save_pretrained(folder / name)
    return [folder / name for name in configs]


def embedding(folders, images, device):
    """Return the request for these references' features of a folder of PNG files."""
    paths = [path.relative_to(images).as_posix() for path in sorted(images.rglob("*.png"))]
    return EmbedImages([(folder, None) for folder in folders], images, "auto", paths, device, 1)


def relative_difference(found, expected):
    """Return the largest over all references and images, as a share of the features' length."""
    found, expected = ([features.astype(float) for features in x] for x in (found, expected))
    pairs = zip(found, expected, strict=True)
    return np.max([np.linalg.norm(a - b, axis=1) / np.linalg.norm(b, axis=1) for a, b in pairs])
