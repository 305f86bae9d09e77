"""Folders from `save_pretrained`, against the library that saved them."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from cas_core.data.saved_models import checkpoint_in
from cas_core.engine.networks.registry import load_backbone
from cas_core.errors import CasError
from tests.support.libraries import added, assert_can_be_measured, pictures, varied

transformers = pytest.importorskip("transformers")

SIZE = 64
LABELS = ("fly", "ant", "bee")
TOKENS = {"image_size": SIZE, "patch_size": 16, "num_hidden_layers": 4, "hidden_size": 24}
TOKENS |= {"num_attention_heads": 2, "intermediate_size": 32}
STAGES = {"depths": [1, 1, 2, 2], "hidden_sizes": [8, 16, 24, 32]}
SWIN = {"image_size": SIZE, "patch_size": 2, "embed_dim": 8, "window_size": 4}
SWIN |= {"depths": [1, 1, 2, 2], "num_heads": [1, 2, 2, 4]}
TINY_VIT = {"num_hidden_layers": 12, "hidden_size": 192, "num_attention_heads": 3}
QUICK = {
    "vit": ("ViT", TOKENS),
    "swin": ("Swin", SWIN),
}
MORE = {
    "vit that timm has": ("ViT", TOKENS | TINY_VIT | {"intermediate_size": 768}),
    "resnet": ("ResNet", STAGES | {"embedding_size": 8, "layer_type": "basic"}),
    "resnet that timm has": (
        "ResNet",
        {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"},
    ),
    "deit": ("DeiT", TOKENS),
    "beit": ("Beit", TOKENS | {"use_relative_position_bias": True}),
    "dinov2": ("Dinov2", TOKENS),
    "swinv2": ("Swinv2", SWIN),
    "convnext": ("ConvNext", STAGES),
    "convnextv2": ("ConvNextV2", STAGES),
    "regnet": ("RegNet", STAGES | {"embedding_size": 8, "groups_width": 8}),
    "mobilenet_v2": ("MobileNetV2", {"depth_multiplier": 0.35}),
    "mobilevit": ("MobileViT", {"hidden_sizes": [16, 24, 32], "image_size": SIZE}),
    "efficientnet": (
        "EfficientNet",
        {"width_coefficient": 0.25, "depth_coefficient": 0.3, "hidden_dim": 320},
    ),
    "poolformer": ("PoolFormer", STAGES),
    "segformer": ("Segformer", STAGES | {"num_attention_heads": [1, 1, 2, 2]}),
}
PROCESSORS = {"MobileViT": "MobileViT", "EfficientNet": "EfficientNet"}


def saved(folder, family, settings, **saving):
    """The model, and the processor that was saved with it."""
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(id2label=dict(enumerate(LABELS)), **settings)
    model = varied(getattr(transformers, f"{family}ForImageClassification")(config))
    sides = {"height": SIZE, "width": SIZE}
    own = {"crop_size": sides, "size": {"shortest_edge": SIZE}} if family == "MobileViT" else {}
    colours = {"image_mean": [0.2, 0.4, 0.6], "image_std": [0.5, 0.3, 0.4]}
    kind = getattr(transformers, f"{PROCESSORS.get(family, 'ViT')}ImageProcessor")
    processor = kind(**own or {"size": sides} | colours)
    model.save_pretrained(folder, **saving)
    processor.save_pretrained(folder)
    return model, processor


@torch.no_grad()
def assert_same_on_pixels(network, model, processor):
    """From the pixels on, so that their processor is tested too."""
    pixels = (255 * pictures(2, SIZE)).byte()
    photos = [Image.fromarray(each.movedim(0, -1).numpy()) for each in pixels]
    theirs = model(**processor(photos, return_tensors="pt")).logits.numpy()
    ours = network(network.backbone.prefix(pixels / 255)).numpy()
    np.testing.assert_allclose(ours, theirs, atol=0.01 * np.abs(theirs[0] - theirs[1]).max())


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.acceptance) for name in MORE)]
)
def test_a_saved_classifier_keeps_its_logits_classes_and_size(tmp_path, name):
    model, processor = saved(tmp_path, *(QUICK | MORE)[name])
    network, found = added(checkpoint_in(tmp_path))
    assert (found.classes, found.image_size) == (LABELS, SIZE)
    assert bool(network.backbone.layout) == ("timm has" in name)
    assert len(network.backbone.sites) == 3
    assert_same_on_pixels(network, model, processor)
    assert_can_be_measured(network, SIZE)


def test_shards_and_a_trainers_checkpoint_below_its_processor(tmp_path):
    model, processor = saved(tmp_path / "checkpoint-5", *QUICK["vit"], max_shard_size="40KB")
    name = "preprocessor_config.json"
    (tmp_path / "checkpoint-5" / name).rename(tmp_path / name)
    checkpoint = checkpoint_in(tmp_path / "checkpoint-5")
    assert checkpoint.name.endswith("index.json")
    assert_same_on_pixels(added(checkpoint)[0], model, processor)


def test_a_wrapped_state_dict_takes_its_architecture_from_the_hub(tmp_path, monkeypatch):
    model, processor = saved(tmp_path / "hub", *QUICK["swin"])
    monkeypatch.setattr(
        "cas_core.engine.networks.readings.from_hub", lambda *_, **__: tmp_path / "hub"
    )
    model.classifier = torch.nn.Linear(model.classifier.in_features, 5)
    torch.save({"state_dict": model.state_dict(prefix="net.")}, tmp_path / "tuned.ckpt")
    network, found = added(tmp_path / "tuned.ckpt", backbone="owner/name")
    assert (found.outputs, found.classes) == (5, ())
    assert_same_on_pixels(network, model, processor)


def test_code_in_the_folder_never_runs(tmp_path):
    model, processor = saved(tmp_path, *QUICK["vit"])
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.A", "AutoModelForImageClassification": "own.B"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_same_on_pixels(added(checkpoint_in(tmp_path))[0], model, processor)
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(CasError, match=r"'own'.*--factory"):
        added(checkpoint_in(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.acceptance
@pytest.mark.parametrize("name", ["microsoft/swin-tiny-patch4-window7-224", "microsoft/resnet-50"])
@torch.no_grad()
def test_a_hubs_name_is_a_backbone_with_the_librarys_features(name):
    theirs = transformers.AutoModel.from_pretrained(name).eval()
    backbone, shown = load_backbone(name, "late", 224), pictures(1, 224)
    expected = theirs((shown - backbone.mean) / backbone.std).pooler_output.flatten(1)
    torch.testing.assert_close(backbone(shown), expected, atol=1e-4, rtol=0)
