"""The small network for 32 px images. It has no published weights."""

from typing import Any, ClassVar

from timm.models.resnet import Bottleneck
from torch import Tensor, nn


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class ConvNet(nn.Module):
    """Four convolutions down to an eighth of the image, then three blocks of 256 channels.

    The width gives 64 units per layer at r = 4. Extraction reruns the last two blocks for every
    unit, so they are very narrow inside.
    """

    pretrained_cfg: ClassVar[dict[str, Any]] = {"mean": (0.5,) * 3, "std": (0.5,) * 3}

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            _convolution(3, 24, 5, 2),
            _convolution(24, 32, 3, 2),
            _convolution(32, 48, 3, 1),
            _convolution(48, 64, 3, 2),
        )
        self.block1 = _convolution(64, 256, 1, 1)
        self.block2 = Bottleneck(256, 64, base_width=16)
        self.block3 = Bottleneck(256, 64, base_width=16)

    def forward_head(self, stream: Tensor, pre_logits: bool = True) -> Tensor:
        return stream.mean((2, 3))

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.block3(self.block2(self.block1(self.stem(images)))))
