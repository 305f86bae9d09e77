"""A checkpoint's logits against those of the library that saved it."""

import argparse
import pathlib
from functools import partial

import numpy as np
import pytest
import timm
import torch
import torchvision.models as torchvision
from safetensors.torch import save_file
from torch import nn
from torchvision.models.convnext import CNBlockConfig

from cas_core.engine.networks.families import ConvNet
from cas_core.engine.networks.weight_names import recognised_architecture
from cas_core.engine.questions import keep_checkpoint
from cas_core.errors import CasError
from cas_core.settings.added import IMAGENET_MEAN, IMAGENET_STD, CheckpointOptions
from cas_core.settings.tasks import KeepCheckpoint
from tests.support.libraries import added, assert_same_probabilities, varied

IMAGENET, HALVES = (IMAGENET_MEAN, IMAGENET_STD), ((0.5,) * 3,) * 2
SIZE = 64
ATTO = [
    CNBlockConfig(*stage) for stage in [(40, 80, 2), (80, 160, 2), (160, 320, 6), (320, None, 2)]
]


@pytest.fixture
def keep(tmp_path):
    def keep(content, backbone="convnet", size=SIZE, save=torch.save, **asked):
        save(content, tmp_path / "saved")
        return added(tmp_path / "saved", backbone=backbone, image_size=size, **asked)

    return keep


def assert_same_logits(kept, model, normalisation):
    assert_same_probabilities(kept[0], model, normalisation, SIZE)


@pytest.mark.parametrize(
    ("backbone", "build"),
    [
        ("resnet18", torchvision.resnet18),
        ("mobilenetv2_100", torchvision.mobilenet_v2),
        ("vit_tiny_patch16_224", partial(torchvision.VisionTransformer, SIZE, 16, 12, 3, 192, 768)),
        ("convnext_atto", partial(torchvision.ConvNeXt, ATTO)),
        pytest.param("vgg11_bn", torchvision.vgg11_bn, marks=pytest.mark.acceptance),
        pytest.param("resnet50", torchvision.resnet50, marks=pytest.mark.acceptance),
        pytest.param("convnext_tiny", torchvision.convnext_tiny, marks=pytest.mark.acceptance),
        pytest.param(
            "vit_base", partial(torchvision.vit_b_16, image_size=SIZE), marks=pytest.mark.acceptance
        ),
    ],
)
def test_logits_equal_torchvisions(keep, backbone, build):
    torch.manual_seed(0)
    model = varied(build(num_classes=5))
    assert_same_logits(keep(model.state_dict(), backbone), model, IMAGENET)


@pytest.mark.parametrize(
    ("backbone", "options", "normalisation"),
    [
        ("resnet10t", {}, IMAGENET),
        ("mobilenetv3_small_050", {}, IMAGENET),
        ("convnext_atto", {}, IMAGENET),
        ("vit_tiny_patch16_224", {"img_size": SIZE}, HALVES),
    ],
)
def test_logits_equal_timms(keep, backbone, options, normalisation):
    torch.manual_seed(0)
    model = varied(timm.create_model(backbone, num_classes=5, **options))
    assert_same_logits(keep(model.state_dict(), backbone, save=save_file), model, normalisation)


@pytest.fixture(scope="module")
def small():
    torch.manual_seed(0)
    return varied(nn.Sequential(ConvNet(), nn.Linear(256, 5)))


def flat(model, encoder="", classifier="fc."):
    return model[0].state_dict(prefix=encoder) | model[1].state_dict(prefix=classifier)


def domainbed(model):
    state = flat(model, "featurizer.network.", "classifier.")
    state |= flat(model, "network.0.network.", "network.1.")
    state |= nn.Linear(256, 3).state_dict(prefix="discriminator.input.")
    return {
        "args": {"test_envs": [2], "algorithm": "DANN"},
        "model_input_shape": (3, 224, 224),
        "model_num_domains": 3,
        "model_hparams": {"lr": np.float64(5e-5), "batch_size": np.int64(32), "x": np.str_("y")},
        "model_dict": state | {"update_count": torch.tensor([7])},
    }


def lightning(model):
    return {
        "epoch": 3,
        "state_dict": flat(model, "model._orig_mod.", "head.") | {"loss_fn.weight": torch.ones(5)},
        "callbacks": {"ModelCheckpoint": {"best_model_score": torch.tensor(0.9)}},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(5, 256)}}}],
        "hyper_parameters": {"root": pathlib.Path("data"), "weights": np.ones(5, np.float32)},
    }


def cirl(model):
    return {
        "val_acc": np.float32(0.9),
        "encoder_state_dict": model[0].state_dict(),
        "classifier_state_dict": model[1].state_dict(prefix="layers."),
    }


def timm_script(model):
    average = {key: value * 2 for key, value in flat(model).items()}
    arguments = argparse.Namespace(mean=[0.1, 0.2, 0.3], std=[0.25])
    return {"state_dict": flat(model), "state_dict_ema": average, "args": arguments}


@pytest.mark.parametrize(
    ("wrap", "normalisation"),
    [
        (domainbed, IMAGENET),
        (lightning, HALVES),
        (cirl, HALVES),
        (timm_script, ((0.1, 0.2, 0.3), (0.25,) * 3)),
        (lambda model: flat(model, "module.", "module.fc.") | {"best": np.float64(1)}, HALVES),
    ],
)
def test_each_way_of_wrapping_gives_the_models_logits(keep, small, wrap, normalisation):
    assert_same_logits(keep(wrap(small)), small, normalisation)


def test_domainbed_from_old_torch_and_numpy_says_its_domains(keep, small):
    def save(content, path):
        torch.save(content, path, _use_new_zipfile_serialization=False)
        assert b"numpy._core" in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))

    found = keep(domainbed(small), save=save)[1]
    assert (found.held_out, found.source_count, found.outputs) == ((2,), 3, 5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"block2.conv1.weight": None}, "lacks 1 of .*block2.conv1.weight"),
        ({"block1.1.bias": torch.ones(7)}, "block1.1.bias is 7 and not 256"),
        ({"block1.1.bias": torch.full([256], torch.nan)}, "not finite in block1.1.bias"),
        ({"fc.weight": torch.ones(5, 64)}, r"no linear classifier .* 256 .*fc.weight \(5 × 64\)"),
        ({"neck.weight": torch.eye(256)}, "Any of fc.weight, neck.weight may be its classifier"),
        ({"neck.weight": torch.rand(256)}, "it holds neck.weight.*--ignore"),
    ],
)
def test_a_misfit_is_refused_with_the_entries_at_fault(keep, small, tmp_path, changes, cause):
    state = {key: value for key, value in (flat(small) | changes).items() if value is not None}
    with pytest.raises(CasError, match=cause):
        keep(state)
    assert not (tmp_path / "kept").exists()


def test_a_deeper_model_is_not_half_loaded_even_as_a_backbone(tmp_path):
    torch.save(timm.create_model("resnet18").state_dict(), tmp_path / "deep.pt")
    deeper = torch.load(tmp_path / "deep.pt") | {"layer1.2.conv1.weight": torch.rand(64, 64, 3, 3)}
    torch.save(deeper, tmp_path / "deep.pt")
    with pytest.raises(CasError, match=r"backbone lacks: layer1\.2\.conv1\.weight"):
        keep_checkpoint(
            KeepCheckpoint(
                tmp_path / "deep.pt",
                tmp_path / "kept",
                CheckpointOptions(backbone="resnet18"),
                False,
            )
        )


def test_of_two_copies_the_user_chooses(keep, small):
    both = {f"teacher.{key}": value + 1 for key, value in flat(small).items()} | flat(small, "net.")
    with pytest.raises(CasError, match="--ignore"):
        keep(both)
    assert_same_logits(keep(both, ignored=("teacher",)), small, HALVES)


def test_a_pickled_module_is_refused_unopened(keep, small):
    with pytest.raises(CasError, match=r"pickled torch\.nn\..*state_dict"):
        keep(small)


def test_other_formats_are_refused_by_name(keep, small, tmp_path):
    with pytest.raises(CasError, match="is a TorchScript file"):
        keep(torch.jit.trace(small[1], torch.zeros(1, 256)), save=torch.jit.save)
    (tmp_path / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(64))
    with pytest.raises(CasError, match="is a Keras file"):
        added(tmp_path / "model.h5")


@pytest.mark.parametrize("save", [torch.save, save_file])
@pytest.mark.parametrize("length", [0, 5, 2_000, -100])
def test_a_file_that_is_cut_off_is_refused(keep, small, save, length):
    def cut(content, path):
        save(content, path)
        path.write_bytes(path.read_bytes()[:length])

    with pytest.raises(CasError, match="cut off"):
        keep(flat(small), save=cut)


@pytest.mark.parametrize("name", ["resnet34", "densenet121", "mobilenetv2_100", "convnext_tiny"])
def test_a_common_architecture_is_recognised_by_its_weights(name):
    with torch.device("meta"):
        state = timm.create_model(name, num_classes=3).state_dict()
    assert recognised_architecture({f"module.{key}": x for key, x in state.items()}) == name


@pytest.mark.parametrize("name", ["resnet18d", "efficientnet_b0", "vit_tiny_patch16_224"])
def test_no_other_is_guessed(name):
    with torch.device("meta"):
        state = timm.create_model(name).state_dict()
    assert recognised_architecture(state) is None
