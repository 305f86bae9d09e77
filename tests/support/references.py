"""Two tiny references in the `transformers` format, which stand in for the real ones."""

import torch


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
