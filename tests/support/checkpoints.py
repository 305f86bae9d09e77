"""A small classifier that was "trained elsewhere", in plain PyTorch, on `write_shapes` images."""

from collections import OrderedDict

import numpy as np
import torch
from PIL import Image
from torch import nn

from cas_core.engine.networks.families import ConvNet

CLASSES = ("bar", "dot", "ring")
CHEAP = ("--extraction", "images_per_class=2", "--extraction", "k_max=4", "--mode", "linear")


def pixels_of(files):
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])
    return torch.tensor(pixels).movedim(-1, 1) / 255


def trained_elsewhere(shapes, order=CLASSES, steps=12):
    """It takes images in -1..1, and has seen the domains a and b."""
    torch.manual_seed(0)
    model = nn.Sequential(OrderedDict(encoder=ConvNet(), out=nn.Linear(256, len(order))))
    files = sorted(shapes.glob("[ab]/*/00[0-5].png"))
    inputs = pixels_of(files) * 2 - 1
    labels = torch.tensor([order.index(file.parent.name) for file in files])
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(steps):
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()
