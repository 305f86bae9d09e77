"""A network with hand-set weights, and images in which a patch of colour marks each class.

In the new domain a bird has lost its red patch and has a cyan one, which speaks for fish.
"""

import runpy

import numpy as np
import torch
from PIL import Image

from cas_core.cli.main import main
from tests.support.checkpoints import CHEAP

RED, BLUE, GREEN, CYAN = 7, 11, 13, 20  # the channels that see them, of 40
COLOURS = {RED: (1, 0, 0), BLUE: (0, 0, 1), GREEN: (0, 1, 0), CYAN: (0, 1, 1)}
MARKS = {"bird": RED, "fish": BLUE, "frog": GREEN}
CODE = """
from torch import nn

class Cues(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 40, 1), nn.ReLU(), nn.AvgPool2d(4))
        blocks = (nn.Sequential(nn.Conv2d(40, 40, 1), nn.ReLU()) for _ in range(4))
        self.blocks = nn.Sequential(*blocks)
        self.head = nn.Linear(40, 3)

    def forward(self, x):
        return self.head(self.blocks(self.stem(x)).mean((2, 3)))

def build():
    return Cues()
"""


def write_cues(folder, domain, labelled=True):
    for number, (name, mark) in enumerate(MARKS.items()):
        place = folder / domain / (name if labelled else "")
        place.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng([number, *domain.encode()])
        for image in range(25):
            pixels = np.repeat(random.uniform(0.3, 0.6, (32, 32, 1)), 3, axis=2)
            top, left = random.integers(0, 25, 2)
            swapped = name == "bird" and not domain.startswith("source")
            pixels[top : top + 8, left : left + 8] = COLOURS[CYAN if swapped else mark]
            Image.fromarray((255 * pixels).astype(np.uint8)).save(place / f"{name}{image}.png")
    return folder / domain


@torch.no_grad()
def add_cues(folder, workspace, study="cues"):
    """Add the network to a new study, and give its `--factory`."""
    for domain in ("source 1", "source 2", "new"):
        write_cues(folder / "images", domain)
    (folder / "cues.py").write_text(CODE)
    torch.manual_seed(0)
    model = runpy.run_path(str(folder / "cues.py"))["build"]()
    eye, head = model.stem[0], model.head
    for weight in (eye.weight, head.weight):
        weight *= 0.1  # the other channels are faint noise
    for channel, colour in COLOURS.items():  # 16 on its own colour, and 0 on any other
        eye.weight[channel, :, 0, 0] = 32 * (2 * torch.tensor(colour) - 1)
        eye.bias[channel] = 16 - 32 * sum(colour)
    for convolution, _ in model.blocks:
        torch.nn.init.dirac_(convolution.weight)
        convolution.bias.zero_()
    head.weight[[0, 1, 2, 1], [RED, BLUE, GREEN, CYAN]] = torch.tensor([4.0, 8, 8, 2])
    head.bias.copy_(torch.tensor([0, 0, 1]))
    torch.save(model.state_dict(), folder / "cues.pt")
    factory = f"{folder / 'cues.py'}:build"
    data = ("--data", folder / "images", "--target", "new", "--workspace", workspace.path)
    seen = ("--image-size", 32, "--mean", 0, "--std", 1, "--factory", factory, *CHEAP)
    assert main(list(map(str, ("add-model", study, folder / "cues.pt", *data, *seen)))) == 0
    return factory
