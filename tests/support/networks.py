"""Small networks with random weights."""

import copy
from functools import cache

import timm
import torch
from torch import nn

from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.families import ConvNet
from cas_core.engine.networks.network import Network

SIZE = 32
CLASSES = 3


def _timm(name, **options):
    return lambda: timm.create_model(name, num_classes=0, **options)


def _resnet(name, **options):
    return _timm(name, channels=(8, 12, 16, 20), **options)


def _vit(name, **options):
    return _timm(name, img_size=SIZE, patch_size=8, embed_dim=24, depth=5, num_heads=3, **options)


def _vgg():
    model = timm.models.vgg.VGG([8, "M", 8, "M", 12, 12, "M", 16, 20, "M"], num_classes=0)
    model.pre_logits = timm.models.vgg.ConvMlp(20, 28, 2)
    model.pretrained_cfg = timm.get_pretrained_cfg("vgg11").to_dict()
    return model


def _mixer():
    model = timm.models.MlpMixer(0, img_size=SIZE, patch_size=8, num_blocks=5, embed_dim=20)
    model.pretrained_cfg = timm.get_pretrained_cfg("mixer_b16_224").to_dict()
    return model


# A shrunken member of every layout, and the variants that take another path through the code.
TINY_MODELS = {
    "convnet": ConvNet,
    "resnet": _resnet("resnet18"),
    "bottleneck": _resnet("resnet26"),
    "seresnet": _resnet("seresnet18"),
    "vit": _vit("vit_tiny_patch16_224"),
    "vit_pooled": _vit("vit_base_patch16_gap_224"),
    "vit_parallel": _vit("vit_pwee_patch16_reg1_gap_256"),
    "dinov2": _vit("vit_small_patch14_reg4_dinov2"),
    "deit": _vit("deit_tiny_distilled_patch16_224"),
    "mixer": _mixer,
    "vgg": _vgg,
    "mobilenet_v2": _timm("mobilenetv2_035"),
    "mobilenet_v3": _timm("mobilenetv3_small_050"),
    "convnext": _timm("convnext_atto", dims=(8, 12, 16, 20), depths=(1, 1, 2, 2)),
}


def tiny_model(name):
    return copy.deepcopy(_drawn(name))


@cache
def _drawn(name):
    """Initial weights leave many branches at zero, so gains and biases are drawn afresh."""
    torch.manual_seed(0)
    model = TINY_MODELS[name]()
    for key, weight in model.named_parameters():
        if weight.ndim == 1:
            nn.init.uniform_(weight, *((-0.2, 0.2) if key.endswith("bias") else (0.5, 1.0)))
        elif weight.ndim == 2:
            nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
    with torch.no_grad():
        model.train()(images(16, 2 * SIZE if hasattr(model, "conv_stem") else SIZE) * 4 - 2)
    return model.eval()


def tiny_network(name, sites="late", ratio=4, size=SIZE, **options):
    """A network whose adapters act as if trained."""
    backbone = Backbone(tiny_model(name), sites, size)
    torch.manual_seed(1)
    network = Network(backbone, CLASSES, ratio, **options)
    for weight in network.taps.parameters():
        nn.init.normal_(weight, std=0.5 * weight.shape[-1] ** -0.5)
    return network.eval()


def images(count, size=SIZE, seed=0):
    return torch.rand(count, 3, size, size, generator=torch.Generator().manual_seed(seed))
