"""How the commonest families of networks are laid out as chains of blocks.

Any block can end at a site. A layout gives a ViT its heads as units and a ResNet its fast path. A
model without one is cut from a recorded pass instead (`segments.py`). `ConvNet`, the demo's own
small network, is defined here too.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from timm.layers import Attention
from timm.models import ConvNeXt, EfficientNet, MlpMixer, MobileNetV3, ResNet, VisionTransformer
from timm.models.resnet import Bottleneck
from timm.models.vgg import VGG
from timm.models.vision_transformer import Block as TransformerBlock
from torch import Tensor, nn
from torch.nn import functional as F

from cas_core.engine.networks.sites import quarter_ends
from cas_core.engine.networks.taps import Heads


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
        """Return the pooled features, as timm's method of this name does."""
        return stream.mean((2, 3))

    def forward(self, images: Tensor) -> Tensor:
        """Return the features of normalised images."""
        return self.forward_head(self.block3(self.block2(self.block1(self.stem(images)))))


class ChainBlock(NamedTuple):
    """Modules that run in turn, and after which a site may lie."""

    name: str
    modules: list[nn.Module]
    ends_stage: str | None = None  # the name of the stage whose last block this is


class Layout(NamedTuple):
    """Stem, blocks, neck and the model's `forward_head`, in turn, give its features."""

    stem: list[nn.Module]
    blocks: list[ChainBlock]
    neck: list[nn.Module]


class _Positions(nn.Module):
    """Adds a ViT's class and register tokens and its position embedding."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, patches: Tensor) -> Tensor:
        return self.model._pos_embed(patches)


class _FeedForward(nn.Module):
    """The half of a ViT block that follows its attention."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.branch = nn.Sequential(block.norm2, block.mlp, block.ls2)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.branch(tokens)


class ByChannel(nn.Module):
    """Lays a small map out by channel: up to 4 × 4 outputs, a CPU convolves those more quickly."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.largest = 4 * stride

    def forward(self, maps: Tensor) -> Tensor:
        """Return the same values, in the layout that suits their size."""
        return maps.contiguous() if maps.is_cpu and maps.shape[3] <= self.largest else maps


class _Enlarged(nn.Module):
    """The adaptive pooling with which VGG's head enlarges a small map, as two matrix products.

    MPS pools only between sizes that divide each other, and 128 px give a map of 4 for a head of 7.
    """

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        if min(maps.shape[2:]) >= self.side:
            return maps
        rows, columns = (
            F.adaptive_avg_pool1d(torch.eye(size, device="cpu"), max(size, self.side)).to(maps)
            for size in maps.shape[2:]
        )
        return rows.T @ maps @ columns


def _stage(name: str, blocks: Any, infix: str = "") -> list[ChainBlock]:
    """Return a stage's blocks, of which the last ends it."""
    return [
        ChainBlock(f"{name}.{infix}{i}", [block], name if i == len(blocks) - 1 else None)
        for i, block in enumerate(blocks)
    ]


def _quarters(parts: list[list[nn.Module]]) -> list[ChainBlock]:
    """Return a stack of equal blocks, with a stage ending at each quarter of its depth."""
    ends = quarter_ends(len(parts))
    return [
        ChainBlock(f"blocks.{i}", modules, f"blocks.{i}" if i in ends else None)
        for i, modules in enumerate(parts)
    ]


def _convnet(model: Any) -> Layout:
    names = ("block1", "block2", "block3")
    return Layout(
        [model.stem], [ChainBlock(name, [getattr(model, name)], name) for name in names], []
    )


def _resnet(model: Any) -> Layout:
    stages = [_stage(f"layer{i}", getattr(model, f"layer{i}")) for i in (1, 2, 3, 4)]
    for i, block in enumerate(stages[-1]):
        block.modules.insert(0, ByChannel(stride=1 if i else 2))
    stem = [model.conv1, model.bn1, model.act1, model.maxpool]
    return Layout(stem, [block for stage in stages for block in stage], [])


def _has_plain_heads(block: Any) -> bool:
    plain = type(block) is TransformerBlock and type(block.attn) is Attention
    return plain and block.attn.gate is None


def _vit(model: Any) -> Layout:
    class_tokens = 2 if hasattr(model, "dist_token") else 1
    last_queries = class_tokens if model.global_pool == "token" else None
    parts = [
        [Heads(block, last_queries if block is model.blocks[-1] else None), _FeedForward(block)]
        if _has_plain_heads(block)
        else [block]
        for block in model.blocks
    ]
    stem = [model.patch_embed, _Positions(model), model.norm_pre]
    return Layout(stem, _quarters(parts), [model.norm])


def _mixer(model: Any) -> Layout:
    return Layout([model.stem], _quarters([[block] for block in model.blocks]), [model.norm])


def _vgg(model: Any) -> Layout:
    blocks, pending = [], []
    for i, module in enumerate(model.features):
        pending.append(module)
        if isinstance(module, nn.ReLU):
            name = f"features.{i}"
            pooled_next = isinstance(model.features[i + 1], nn.MaxPool2d)
            blocks.append(ChainBlock(name, pending, name if pooled_next else None))
            pending = []
    return Layout([], blocks, [*pending, _Enlarged(model.pre_logits.input_kernel_size)])


def _mobilenet_v3(model: Any) -> Layout:
    stages = (_stage(f"blocks.{i}", stage) for i, stage in enumerate(model.blocks))
    return Layout([model.conv_stem, model.bn1], [block for stage in stages for block in stage], [])


def _mobilenet_v2(model: Any) -> Layout:
    return _mobilenet_v3(model)._replace(neck=[model.conv_head, model.bn2])


def _convnext(model: Any) -> Layout:
    blocks = []
    for i, stage in enumerate(model.stages):
        first, *rest = _stage(f"stages.{i}", stage.blocks, "blocks.")
        blocks += [first._replace(modules=[stage.downsample, *first.modules]), *rest]
    return Layout([model.stem], blocks, [model.norm_pre])


LAYOUTS: dict[type[nn.Module], Callable[[Any], Layout]] = {
    ConvNet: _convnet,
    ResNet: _resnet,
    VisionTransformer: _vit,
    MlpMixer: _mixer,
    VGG: _vgg,
    MobileNetV3: _mobilenet_v3,
    EfficientNet: _mobilenet_v2,
    ConvNeXt: _convnext,
}


def layout_of(model: nn.Module) -> Layout | None:
    """Return a model's layout, or None if its family has none."""
    for family, lay_out in LAYOUTS.items():
        if isinstance(model, family):
            return lay_out(model)
    return None
