import pytest
import timm
import torch
from safetensors.torch import save_file

from cas_core.engine.networks import registry
from cas_core.engine.networks.architectures import create_model, fit_input_size
from cas_core.engine.networks.backbone import Backbone
from cas_core.engine.networks.families import LAYOUTS
from cas_core.engine.networks.huggingface import CHECKPOINTS
from cas_core.engine.networks.registry import load_backbone
from cas_core.errors import CasError
from cas_core.settings.backbones import backbone_name, timm_models
from tests.support.networks import SIZE, TINY_MODELS, images, tiny_model


def on_meta(name, sites, size=224):
    with torch.device("meta"):
        model = create_model(name)
        return Backbone(model, sites, fit_input_size(model, size))


@pytest.mark.parametrize("name", TINY_MODELS)
def test_cutting_a_model_leaves_its_features_as_they_were(name):
    model, pictures = tiny_model(name), images(2)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = model((pictures - mean) / std)
    for sites, count in (("late", 3), ("spread", 3 if name == "convnet" else 4)):
        backbone = Backbone(model, sites, SIZE)
        torch.testing.assert_close(backbone(pictures), expected, atol=2e-4, rtol=1e-4)
        assert (len(backbone.sites), backbone.feature_width) == (count, expected.shape[1])


def test_every_layout_has_a_tiny_model():
    models = [tiny_model(name) for name in TINY_MODELS]
    assert all(any(isinstance(model, kind) for model in models) for kind in LAYOUTS)


@pytest.mark.parametrize(
    ("name", "sites", "expected"),
    [
        ("resnet18", "late", ["layer3", "layer4.0", "layer4.1"]),
        ("resnet18", "spread", ["layer1", "layer2", "layer3", "layer4"]),
        ("resnet50", "late", ["layer4.0", "layer4.1", "layer4.2"]),
        ("dinov2_small", "late", ["blocks.9", "blocks.10", "blocks.11"]),
        ("convnet", "late", ["block1", "block2", "block3"]),
    ],
)
def test_sites(name, sites, expected):
    assert [site.name for site in on_meta(name, sites).sites] == expected


def test_timms_names_are_known_without_importing_it():
    assert timm_models() == set(timm.list_models())
    assert all(backbone_name(name) == name for name in timm_models())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet19", "Did you mean 'resnet1"),
        ("resnet18.a9_in1k", "Did you mean 'a"),
        ("convnet", "no published weights"),
    ],
)
def test_bad_names_get_one_line(name, message):
    with pytest.raises(CasError, match=message):
        load_backbone(name, "late", 32)


@pytest.mark.parametrize("name", ["resnet18", "vit_base"])
def test_a_failed_download_gets_one_line(name, monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no route\nand a long story")

    monkeypatch.setattr(registry, "hf_hub_download", offline)
    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(CasError, match=f"^Could not download the weights of '{name}': no route$"):
        load_backbone(name, "late", 32)


def test_weights_come_back_from_a_file_and_name_the_backbone(tmp_path):
    backbone = Backbone(tiny_model("convnet"), "late", 32)
    save_file(backbone.state_dict(), tmp_path / "weights")
    loaded = load_backbone("convnet", "late", 32, tmp_path / "weights")
    assert torch.equal(loaded(images(2)), backbone(images(2)))
    assert loaded.identity == backbone.identity
    random, again = (load_backbone("convnet", "late", 32, "random") for _ in range(2))
    larger = load_backbone("convnet", "late", 48, "random")
    assert backbone.identity != random.identity == again.identity != larger.identity


def test_a_vit_saved_at_another_size_loads(tmp_path):
    backbone = load_backbone("vit_tiny", "late", 30, "random")
    save_file(backbone.state_dict(), tmp_path / "weights")
    assert backbone.input_size == 32
    assert load_backbone("vit_tiny", "late", 30, tmp_path / "weights").identity == backbone.identity


def test_files_that_do_not_fit_are_refused(tmp_path):
    save_file({"stem.0.0.weight": torch.zeros(1)}, tmp_path / "other")
    (tmp_path / "text").write_text("weights")
    for file, message in (
        ("other", r"stem\.0\.0\.weight"),
        ("text", "Cannot read"),
        ("no", "Cannot"),
    ):
        with pytest.raises(CasError, match=message):
            load_backbone("convnet", "late", 32, tmp_path / file)


@pytest.mark.acceptance
@pytest.mark.parametrize("name", CHECKPOINTS)
@torch.no_grad()
def test_hugging_face_checkpoints_give_the_transformers_librarys_features(name):
    transformers = pytest.importorskip("transformers")
    repository = CHECKPOINTS[name].repository
    theirs = transformers.AutoModel.from_pretrained(repository, use_kernels=False).eval()
    size = theirs.config.image_size
    backbone, pictures = load_backbone(name, "late", size), images(1, size)
    expected = theirs((pictures - backbone.mean) / backbone.std).last_hidden_state[:, 0]
    torch.testing.assert_close(backbone(pictures), expected, atol=1e-4, rtol=0)
