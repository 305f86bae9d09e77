"""What a user would write with timm alone: it trains and evaluates `whole_run.py`'s models.

It errs on the quick side: images are decoded once, and every objective has ERM's loss. Only CIRL
costs more, since its batches hold each image twice.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn

SIZE, STEPS, BATCH, RATIO, VALIDATIONS = 128, 80, 48, 4, 5
VIEWS = {"erm": 1, "irm": 1, "coral": 1, "dann": 1, "mixup": 1, "cirl": 2}
TARGET = "sketch"


class Adapter(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.down, self.up = (
            nn.Conv2d(width, width // RATIO, 1),
            nn.Conv2d(width // RATIO, width, 1),
        )
        nn.init.zeros_(self.up.weight)

    def forward(self, stream: Tensor) -> Tensor:
        return stream + self.up(self.down(stream).relu())


def model(classes: int) -> nn.Module:
    net = timm.create_model("resnet18", pretrained=True).requires_grad_(False).eval()
    first, second = net.get_submodule("layer4").children()
    net.layer4 = nn.Sequential(Adapter(256), first, Adapter(512), second, Adapter(512))
    net.fc = nn.Linear(512, classes)
    return net


def decoded(files: list[Path]) -> Tensor:
    pixels = np.stack([Image.open(file).convert("RGB").resize((SIZE, SIZE)) for file in files])
    return (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225


@torch.no_grad()
def accuracy(net: nn.Module, images: Tensor, labels: Tensor) -> float:
    named = torch.cat([net(batch).argmax(1) for batch in images.split(BATCH)])
    return (named == labels).float().mean().item()


def main(folder: Path, objectives: list[str]) -> None:
    files = sorted(folder.glob("*/*/*"))
    classes = sorted({file.parent.name for file in files})
    images, labels = decoded(files), torch.tensor([classes.index(x.parent.name) for x in files])
    held_out = torch.tensor([file.parent.parent.name == TARGET for file in files])
    sources = (~held_out).nonzero()[:, 0]
    checked = torch.arange(len(sources)) % 5 == 0
    training, validation = sources[~checked], sources[checked]
    for objective in objectives:
        net = model(len(classes))
        optimizer = torch.optim.Adam([p for p in net.parameters() if p.requires_grad], 1e-3)
        for step in range(1, STEPS + 1):
            rows = training[torch.randint(len(training), (BATCH,))].repeat(VIEWS[objective])
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(images[rows]), labels[rows]).backward()
            optimizer.step()
            if step % (STEPS // VALIDATIONS) == 0:
                accuracy(net, images[validation], labels[validation])
        print(objective, accuracy(net, images[held_out], labels[held_out]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
