"""What the extraction benchmarks share: PACS images, and a model briefly trained on them."""

import os
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from cas_core.engine.networks.network import Network
from cas_core.engine.networks.registry import load_backbone
from cas_core.settings.names import Sites
from cas_core.study.effects import EffectTable

DOMAINS = ("photo", "art_painting", "cartoon", "sketch")
CLASSES = 7
_SOURCES = DOMAINS[:3]
_TRAINING_IMAGES = 8  # for each source and class
_STEPS, _BATCH = 60, 16


def class_images(domain: str, k: int, rows: slice, size: int) -> Tensor:
    """Some of a class's images, [n, 3, size, size] in 0..1."""
    if "CAS_TEST_PACS" not in os.environ:
        raise SystemExit("Set CAS_TEST_PACS to a folder of PACS, as domain/class/image.")
    folder = sorted(Path(os.environ["CAS_TEST_PACS"], domain).iterdir())[k]
    pictures = (Image.open(path).convert("RGB") for path in sorted(folder.iterdir())[rows])
    pixels = np.stack([picture.resize((size, size)) for picture in pictures])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def trained(
    backbone: str, sites: Sites, size: int, device: torch.device, keep: Path | None
) -> Network:
    """ERM adapters at r = 4, from each class's last images. `keep` saves them for the next run."""
    torch.manual_seed(0)
    network = Network(load_backbone(backbone, sites, size), CLASSES, 4).to(device)
    path = keep and keep / f"{backbone}-{sites}-{size}.safetensors"
    if path and path.exists():
        network.load_own_state(load_file(path))
        return network.eval()
    rows = slice(-_TRAINING_IMAGES, None)
    cells = [(domain, k) for domain in _SOURCES for k in range(CLASSES)]
    prefixed = torch.cat(
        [network.backbone.prefix(class_images(*cell, rows, size).to(device)) for cell in cells]
    )
    labels = torch.tensor([k for _, k in cells], device=device).repeat_interleave(_TRAINING_IMAGES)
    optimizer = torch.optim.Adam([p for p in network.parameters() if p.requires_grad], 1e-3)
    for _ in range(_STEPS):
        batch = torch.randperm(len(labels))[:_BATCH]
        optimizer.zero_grad()
        F.cross_entropy(network(prefixed[batch]), labels[batch]).backward()
        optimizer.step()
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(network.own_state(), path)
    return network.eval()


def recall(table: EffectTable, truth: EffectTable, kind: str | None = None) -> float:
    """The share of the units that `truth` keeps, silent ones aside, that `table` keeps too."""
    found: list[bool] = []
    for layer, kept, best, nodes in zip(
        truth.layers, table.kept, truth.kept, truth.nodes, strict=True
    ):
        if kind in (None, layer.kind):
            for k, units in enumerate(best):
                found.extend(np.isin(units[nodes[:, k, units].any(0)], kept[k]))
    return float(np.mean(found))
