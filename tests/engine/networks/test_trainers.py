"""What trainers save beside their weights, and the ways in which they wrap them."""

import argparse
import collections
import json
import types

import pytest
import timm
import torch
import yaml
from timm.data.readers.reader_image_folder import find_images_and_targets
from timm.models._hub import save_for_hf
from timm.utils import CheckpointSaver, ModelEmaV3
from torch import nn
from torch.optim.swa_utils import AveragedModel
from torchvision.datasets.folder import find_classes

from cas_core.errors import CasError
from cas_core.runs.assumptions import domains_meant, outputs_meant
from cas_core.settings.added import IMAGENET_MEAN, IMAGENET_STD, CheckpointFacts
from cas_core.settings.requests import AddingRequest
from tests.support.libraries import added, assert_same_probabilities, varied

IMAGENET, HALVES = (IMAGENET_MEAN, IMAGENET_STD), ((0.5,) * 3,) * 2
UNTYPED = AddingRequest(study="s")
SIZE = 64


def network(name="test_resnet", outputs=3, seed=0, **keywords):
    torch.manual_seed(seed)
    model = timm.create_model(name, num_classes=outputs, **keywords)
    return varied(model, SIZE, keywords.get("in_chans", 3))


@pytest.fixture
def read(tmp_path):
    def read(content, backbone="test_resnet", **asked):
        torch.save(content, tmp_path / "saved.pt")
        return added(tmp_path / "saved.pt", backbone=backbone, image_size=SIZE, **asked)

    return read


@pytest.mark.parametrize(
    ("name", "pooling"),
    [
        ("test_resnet", "max"),
        ("test_resnet", "catavgmax"),
        ("test_efficientnet", "avgmax"),
        ("test_convnext", "max"),
        ("test_byobnet", "max"),
        ("test_vit", "avg"),
        ("test_vit", "max"),
    ],
)
def test_timms_saver_tells_architecture_pooling_size_and_colours(tmp_path, name, pooling):
    sized = {"img_size": SIZE} if "vit" in name else {}
    model, colours = network(name, global_pool=pooling, **sized), ((0.1, 0.2, 0.3), (0.4,) * 3)
    arguments = argparse.Namespace(
        model=name, gp=pooling, input_size=[3, SIZE, SIZE], mean=colours[0], std=[0.4]
    )
    optimizer, average = torch.optim.Adam(model.parameters()), ModelEmaV3(model)
    CheckpointSaver(model, optimizer, arguments, average, checkpoint_dir=tmp_path).save_checkpoint(
        0
    )
    ours, found = added(tmp_path / "last.pth.tar")
    assert (found.image_size, found.natural_order) == (SIZE, True)
    assert_same_probabilities(ours, model, colours, SIZE)


def test_timms_arguments_are_read_beside_a_bare_state_dict(read, tmp_path):
    model = network(global_pool="max")
    (tmp_path / "args.yaml").write_text(yaml.safe_dump({"model": "test_resnet", "gp": "max"}))
    assert_same_probabilities(read(model.state_dict(), None)[0], model, HALVES, SIZE)
    with pytest.raises(CasError, match="says that it is a test_resnet"):
        read(model.state_dict(), "resnet18")


def test_a_folder_that_timm_saved_for_the_hub(tmp_path):
    model = network(global_pool="max")
    model.pretrained_cfg |= {"mean": (0.2,) * 3, "input_size": (3, SIZE, SIZE)}
    save_for_hf(model, tmp_path, {"label_names": ["c", "a", "b"]}, safe_serialization=True)
    ours, found = added(tmp_path / "model.safetensors")
    assert (found.classes, found.image_size) == (("c", "a", "b"), SIZE)
    assert_same_probabilities(ours, model, ((0.2,) * 3, (0.5,) * 3), SIZE)


def flattened(state, prefix):
    return {prefix + key.replace(".", "_"): tensor for key, tensor in state.items()}


def under(prefix, model):
    return model.state_dict(prefix=prefix)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda own, other: {"model": own.state_dict(), "ema": AveragedModel(other).state_dict()},
        lambda own, other: {"state_dict_ema": other.state_dict(), "state_dict": own.state_dict()},
        lambda own, other: {"state_dict": under("ema.module.", other) | under("model.", own)},
        lambda own, other: {"swa_model": other.state_dict(), "net": own.state_dict()},
    ],
)
def test_a_moving_average_is_taken_only_when_asked_for(read, wrap):
    own, average = network(), network(seed=1)
    ours, found = read(wrap(own, average))
    assert any("--ema" in note for note in found.notes)
    assert_same_probabilities(ours, own, HALVES, SIZE)
    assert_same_probabilities(read(wrap(own, average), ema=True)[0], average, HALVES, SIZE)


def test_an_average_under_flattened_names_is_set_aside(read):
    own = network()
    state = own.state_dict() | flattened(network(seed=1).state_dict(), "ema_")
    assert_same_probabilities(read({"state_dict": state})[0], own, HALVES, SIZE)


@pytest.mark.parametrize("dropped", [1, 2])
def test_numbered_children(read, dropped):
    model = network()
    body = nn.Sequential(*list(model.children())[:-dropped])
    state = nn.Sequential(body, nn.Flatten(), nn.Dropout(), model.fc).state_dict()
    assert_same_probabilities(read(state)[0], model, HALVES, SIZE)


@pytest.mark.parametrize(("normalised_after", "typed"), [(True, None), (False, "avg")])
def test_a_head_on_the_mean_token(read, normalised_after, typed):
    """MAE's shows in its `fc_norm`. Without one, no weight tells it from the class token's."""
    model = network("test_vit", global_pool="avg", fc_norm=normalised_after, img_size=SIZE)
    ours, _ = read({"model": model.state_dict()}, "test_vit", pooling=typed)
    assert_same_probabilities(ours, model, HALVES, SIZE)


@pytest.mark.parametrize("name", ["test_resnet", "test_byobnet"])
def test_one_logit_stands_for_the_second_of_two_classes(read, name):
    model = network(name, outputs=1)
    ours, found = read(model.state_dict(), name)
    both = lambda x: nn.functional.pad(model(x), (1, 0))  # noqa: E731
    assert_same_probabilities(ours, both, (found.mean, found.std), SIZE)


def test_a_model_of_grey_images(read):
    model = network(in_chans=1)
    luma = torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)
    grey = lambda x: model((x * luma).sum(1, keepdim=True))  # noqa: E731
    assert_same_probabilities(read(model.state_dict())[0], grey, HALVES, SIZE)


class Writes:
    """Unpickling it would write a file."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_whole_objects_beside_the_weights_are_passed_over_and_nothing_in_them_runs(read, tmp_path):
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    beside = {
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5),
        "steps": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]).state_dict(),
        "criterion": nn.CrossEntropyLoss(),
        "history": collections.defaultdict(list, loss=[1.0]),
        "config": types.SimpleNamespace(classes=["z", "y", "x"], mean=[0.3], std=[0.2]),
        "hook": Writes(tmp_path / "written"),
    }
    ours, found = read({"model": model.state_dict()} | beside)
    assert found.classes == ("z", "y", "x")
    assert_same_probabilities(ours, model, ((0.3,) * 3, (0.2,) * 3), SIZE)
    assert not (tmp_path / "written").exists()


def test_each_trainer_sorts_folders_in_its_own_way(tmp_path):
    names = sorted(["class10", "class2", "Zebra", "ant"])
    for name in names:
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.png").touch()
    timms, torchvisions = find_images_and_targets(str(tmp_path))[1], find_classes(tmp_path)[0]
    assert list(timms) != torchvisions
    for by_timm, order in ((True, list(timms)), (False, torchvisions)):
        found = CheckpointFacts(backbone="x", outputs=4, natural_order=by_timm)
        assert list(outputs_meant(UNTYPED, found, names, None).names) == order


@pytest.mark.parametrize(
    "saved",
    [
        {"class_to_idx": {"fly": 0, "bee": 2, "ant": 1}},
        {"idx_to_class": {2: "bee", 0: "fly", 1: "ant"}},
        {"hyper_parameters": {"class_names": ("fly", "ant", "bee")}},
        {"meta": {"dataset_meta": {"classes": ["Fly, housefly", "emmet, Ant", "bee"]}}},
    ],
)
def test_saved_class_names_give_the_order(read, saved):
    _, found = read({"state_dict": network().state_dict()} | saved)
    names = outputs_meant(UNTYPED, found, ["ant", "bee", "fly"], None).names
    assert [name.strip().lower() for name in names] == ["fly", "ant", "bee"]
    assert outputs_meant(UNTYPED, found, ["0", "1", "2"], None).names == ["0", "1", "2"]
    with pytest.raises(CasError, match=r"the images have 'wasp'.*--class-order"):
        outputs_meant(UNTYPED, found, ["ant", "bee", "wasp"], None)


def test_timms_class_map_is_read_or_asked_for(read, tmp_path):
    arguments = {"model": "test_resnet", "gp": None, "class_map": "/elsewhere/map.txt"}
    _, found = read({"state_dict": network().state_dict(), "args": arguments})
    with pytest.raises(CasError, match=r"class map map\.txt"):
        outputs_meant(UNTYPED, found, ["a", "b", "c"], tmp_path)
    (tmp_path / "map.txt").write_text("c\na\nb\n")
    assert outputs_meant(UNTYPED, found, ["a", "b", "c"], tmp_path).names == ["c", "a", "b"]


@pytest.mark.parametrize(
    ("saved", "config"),
    [
        ({"args": {"test_envs": [1]}}, {}),
        ({"args": {"test_envs": [[0], [1], [2]]}, "test_envs": [1]}, {}),
        ({"args": {"source": ["Art", "photo"], "target": "cartoon"}}, {}),
        ({}, {"target_domain": "Cartoon"}),
    ],
)
def test_held_out_domains(read, tmp_path, saved, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    _, found = read({"model_dict": network().state_dict()} | saved)
    domains = ["art", "cartoon", "photo"]
    assert domains_meant(UNTYPED, found, domains)[:2] == (["art", "photo"], "cartoon")
    assert (found.mean, found.std) == IMAGENET
    with pytest.raises(CasError, match="cannot be its --target"):
        domains_meant(UNTYPED.replace(target="art"), found, domains)
