"""One small member of every family in timm, added from its checkpoint and cut for adapters."""

import argparse
import json
from contextlib import contextmanager

import pytest
import timm
import torch

from cas_core.engine.networks.architectures import create_model
from cas_core.engine.networks.network import Network
from cas_core.engine.networks.registry import load_backbone
from cas_core.engine.networks.taps import as_tokens
from cas_core.errors import CasError
from cas_core.settings.models import Build
from tests.support.libraries import (
    added,
    assert_can_be_measured,
    assert_same_probabilities,
    pictures,
    varied,
)

# Each takes 64 px, unless it is in SIZES.
MEMBERS = """
    beit_base_patch16_224 lambda_resnet26t test_byobnet cait_xxs24_224 coat_lite_tiny convit_tiny
    convmixer_768_32 test_convnext cpubone_nano crossvit_tiny_240 csatv2 cs3darknet_s cspnext_tiny
    davit_tiny deepseek_vit_412m deit_tiny_distilled_patch16_224 densenet121 dla46_c dpn48b
    edgenext_xx_small efficientformer_l1 efficientformerv2_s0 test_efficientnet efficientvim_m1
    efficientvit_b0 efficientvit_m0 emo_1m eva02_tiny_patch14_224 fasternet_t0 fastvit_t8
    focalnet_tiny_srf gcvit_xxtiny gemma4_vit_167m ghostnet_050 hardcorenas_a hgnetv2_b0
    hiera_tiny_224 sam2_hiera_tiny hrnet_w18_small iformer_t inception_next_atto
    inception_resnet_v2 inception_v3 inception_v4 lcnetv2_small levit_128s lowformer_b0
    test_mambaout coatnet_pico_rw_224 poolformer_s12 gmlp_ti16_224 lcnet_035 mobilenetv5_base
    mobilevit_xxs mvitv2_tiny naflexvit_base_patch16_gap nasnetalarge nest_tiny nextvit_small
    test_nfnet pit_ti_224 pnasnet5large pvt_v2_b0 qwen3_vit_88m rdnet_tiny regnety_002
    repghostnet_050 repvit_m0_9 res2net50_48w_2s resnest14d test_resnet resnetv2_18 rexnet_100
    selecsls42 legacy_seresnet18 sequencer2d_s shvit_s1 skresnet18 starnet_s050 swiftformer_xs
    swin_tiny_patch4_window7_224 swinv2_tiny_window8_256 swinv2_cr_tiny_224 tiny_vit_5m_224
    tinynext_t tnt_s_patch16_224 tresnet_m twins_pcpvt_small vgg11 visformer_tiny test_vit
    vit_tiny_r_s16_p8_224 test_vit_relpos samvit_base_patch16_224 vitamin_small_224 volo_d1_224
    ese_vovnet19b_slim_dw legacy_xception xception41 xcit_nano_12_p16_224
""".split()  # noqa: SIM905
QUICK = ("test_efficientnet", "test_mambaout", "test_vit_relpos", "test_nfnet")
SIZES = {"inception_resnet_v2": 128, "inception_v3": 128, "inception_v4": 128, "csatv2": 128}
SIZES |= {"deepseek_vit_412m": 84, "gemma4_vit_167m": 96}
SIZES |= {"eva02_tiny_patch14_224": 56, "crossvit_tiny_240": 240, "efficientformer_l1": 224}
SIZES |= {"gcvit_xxtiny": 128, "hiera_tiny_224": 128, "levit_128s": 128}
THIN = {"depth": 4, "embed_dim": 96, "num_heads": 3}
SHRUNK = {
    name: keywords
    for names, keywords in [
        ("beit_base_patch16_224 deepseek_vit_412m gemma4_vit_167m qwen3_vit_88m", THIN),
        ("naflexvit_base_patch16_gap samvit_base_patch16_224", THIN),
        ("cait_xxs24_224 vitamin_small_224 tnt_s_patch16_224", {"depth": 4}),
        ("swin_tiny_patch4_window7_224 swinv2_tiny_window8_256", {"embed_dim": 24}),
        ("swinv2_cr_tiny_224 hiera_tiny_224 sam2_hiera_tiny", {"embed_dim": 24}),
        ("res2net50_48w_2s tresnet_m sequencer2d_s", {"layers": [1, 1, 1, 2]}),
    ]
    for name in names.split()
} | {
    "vgg11": {"mlp_ratio": 1 / 64},
    "davit_tiny": {"embed_dims": [24, 48, 96, 192]},
    "mobilenetv5_base": {"channel_multiplier": 0.125},
    "nextvit_small": {"depths": [1, 1, 5, 2]},
    "rdnet_tiny": {"growth_rates": [16] * 7},
    "twins_pcpvt_small": {"depths": [1, 1, 1, 2]},
}
# Several streams run side by side, so there is nowhere to cut. They can be added all the same.
NO_ADAPTERS = {"crossvit_tiny_240", "nasnetalarge", "pnasnet5large"}
NO_ADAPTERS |= {"tnt_s_patch16_224"}
NOT_ADDED = {"volo_d1_224"}  # its logits include a maximum over tokens


def walk():
    slow = pytest.mark.acceptance
    return [pytest.param(name, marks=() if name in QUICK else slow) for name in MEMBERS]


@contextmanager
def no_drawing():
    """Drawing weights that are then replaced would take most of the walk's time."""
    with pytest.MonkeyPatch.context() as patch:
        for draw in ("normal_", "uniform_"):
            patch.setattr(torch.Tensor, draw, lambda weight, *_, **__: weight.zero_())
        patch.setattr(torch.Tensor, "erfinv_", lambda weight: weight)
        yield


def test_the_walk_covers_timm_and_nine_in_ten_work():
    families = [timm.models._registry._model_to_module[name] for name in MEMBERS]
    assert sorted(families) == timm.list_modules()
    assert len(NO_ADAPTERS | NOT_ADDED) <= len(families) / 10


@pytest.mark.parametrize("name", walk())
def test_a_member_of_each_family(name, tmp_path):
    size, keywords = SIZES.get(name, 64), SHRUNK.get(name, {})
    usual = timm.get_pretrained_cfg(name)
    if usual.fixed_input_size and size != usual.input_size[-1]:
        keywords = keywords | {"img_size": size}
    torch.manual_seed(0)
    model = varied(timm.create_model(name, num_classes=3, **keywords), size)
    arguments = argparse.Namespace(model=name, gp=None, img_size=size, model_kwargs=keywords)
    torch.save({"state_dict": model.state_dict(), "args": arguments}, tmp_path / "last.pth.tar")
    if name in NOT_ADDED:
        with no_drawing(), pytest.raises(CasError, match=f"{type(model).__name__} does not"):
            added(tmp_path / "last.pth.tar")
    else:
        with no_drawing():
            network, _ = added(tmp_path / "last.pth.tar")
        assert len(network.layers) == 3
        assert_same_probabilities(network, model, (usual.mean, usual.std), size)
        assert_can_be_measured(network, size)

    build = Build(arguments=json.dumps(keywords))
    with no_drawing():
        wanted = create_model(name, build).state_dict()
        weights = wanted | {k: v for k, v in model.state_dict().items() if k in wanted}
        weights = {k: v if v.shape == wanted[k].shape else wanted[k] for k, v in weights.items()}
        if name in NO_ADAPTERS:
            with pytest.raises(CasError, match=f"^{name} cannot take adapters"):
                load_backbone(name, "spread", size, weights, build=build)
            return
        backbone = load_backbone(name, "spread", size, weights, build=build)
    if name != "efficientvim_m1":  # each stage feeds its head, so all sites precede timm's maps
        assert_positions_are_timms(backbone, size)
    adapted = Network(backbone, 3, ratio=4)
    adapted(backbone.prefix(pictures(2, size))).sum().backward()
    assert all(tap.up.weight.grad.any() for tap in adapted.taps)


@torch.no_grad()
def assert_positions_are_timms(backbone, size):
    """A site that holds the same numbers as one of timm's feature maps holds them in its order."""
    shown = pictures(1, size)
    normalised = (shown - backbone.mean) / backbone.std
    theirs = backbone.model.forward_intermediates(normalised, intermediates_only=True)
    stream, matched = backbone.prefix(shown), 0
    for site in backbone.sites:
        stream = site.stage(stream)
        for their in (as_tokens(each) for each in theirs if each.ndim == 4):
            ours = as_tokens(stream)[:, -their.shape[1] :]
            if ours.numel() == their.numel():
                gap = (ours.flatten().sort().values - their.flatten().sort().values).norm()
                if gap < 1e-4 * their.norm():
                    assert ours.shape == their.shape
                    assert (ours - their).norm() < 1e-3 * their.norm()
                    matched += 1
    assert matched
