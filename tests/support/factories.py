"""A user's own architecture, in a file that leaves a mark beside it whenever it is run."""

import runpy

import torch

from cas_core.engine import loaded
from cas_core.settings.plugins import forget_plugins
from tests.support.checkpoints import CHEAP, CLASSES, pixels_of

CODE = """
from pathlib import Path
from torch import nn

Path(__file__).with_name("ran").touch()

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.low_rank = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        return x + (self.conv(x) + self.low_rank(x)).relu()

class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 4, 4)
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        self.head = nn.Sequential(nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 3))

    def forward(self, x):
        return self.head(self.blocks(self.stem(x)).amax((2, 3)))

def build():
    return Mine()
"""
FLAGS = ("--target", "c", "--image-size", 32, "--mean", 0.5, "--std", 0.5, *CHEAP, "--k", 15)


def trained(folder, shapes):
    """The model of `folder/mine.py`, which is saved as `own.pt`."""
    torch.manual_seed(0)
    model = runpy.run_path(str(folder / "mine.py"))["build"]()
    files = sorted(shapes.glob("[ab]/*/*.png"))
    inputs = pixels_of(files) * 2 - 1
    labels = torch.tensor([CLASSES.index(file.parent.name) for file in files])
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    torch.save(model.state_dict(), folder / "own.pt")
    return model.eval().requires_grad_(False)


def as_a_new_command(folder):
    forget_plugins()
    loaded._kept.cache_clear()
    loaded._shared_backbone.cache_clear()
    (folder / "ran").unlink()
