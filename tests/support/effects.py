"""Small effect tables, to compare one way of measuring them with another."""

import numpy as np
import timm
import torch
from torch import nn

from cas_core.engine.extraction.effects import extract
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.network import Network
from cas_core.settings.measurements import Extraction
from tests.support.networks import CLASSES, images


def wide_resnet(sites="late"):
    """Wide enough for Winograd's form, on maps of 14 × 14 and 7 × 7."""
    torch.manual_seed(0)
    model = timm.create_model(
        "resnet18", num_classes=0, channels=(4, 4, 96, 96), zero_init_last=False
    )
    network = Network(Backbone(model, sites, 224), CLASSES, 16)
    for tap in network.taps:
        nn.init.normal_(tap.up.weight, std=0.3)
    return network.eval()


def table_of(network, size=32, k_max=512, **settings):
    pictures = images(3, size).to(network.head.weight.device)
    with measuring(network):
        prefixed = network.backbone.prefix(pictures).cpu()
    table, _ = extract(network, lambda k: prefixed[k:], 2, Extraction(k_max=k_max, **settings))
    return table.nodes + table.edges


def assert_close(actual, expected, tolerance):
    for a, b in zip(actual, expected, strict=True):
        assert np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)
