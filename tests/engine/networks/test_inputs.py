"""From an image file to the probabilities, against each library, on oblong pictures."""

import argparse
import json

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image, ImageOps
from timm.data import create_transform, resolve_data_config

from cas_core.data.images import decode
from cas_core.data.preprocessing import preprocess
from cas_core.data.saved_models import checkpoint_in
from cas_core.engine.feeds import as_images
from cas_core.engine.networks.architectures import create_model
from cas_core.engine.networks.inputs import ImageProcessor, torchvision_inputs
from cas_core.errors import CasError
from cas_core.runs.assumptions import normalisation_meant, preprocessing_meant
from cas_core.runs.exporting import resizing_lines
from cas_core.settings.added import CheckpointFacts
from cas_core.settings.models import Preprocessing
from cas_core.settings.requests import AddingRequest
from tests.support.libraries import added, pictures, varied

UNTYPED = AddingRequest(study="s")
SIZE = 64
TOKENS = {"image_size": SIZE, "patch_size": 16, "num_hidden_layers": 4, "hidden_size": 24}
TOKENS |= {"num_attention_heads": 2, "intermediate_size": 32}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, shapes = tmp_path_factory.mktemp("pictures"), [(301, 170), (97, 230), (128, 128)]
    for number, shape in enumerate(shapes):
        pixels = (255 * pictures(1, 48, number)[0]).byte().movedim(0, -1).numpy()
        Image.fromarray(pixels).resize(shape).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


def seen(files, preprocessing):
    pixels = [preprocess(decode(file.read_bytes()), preprocessing) for file in files]
    return as_images(torch.tensor(np.stack(pixels)))


@torch.no_grad()
def assert_same_answers(kept, files, theirs, tolerance=1e-3):
    """Within a share of how much the answers differ between the pictures."""
    network, found = kept
    ours = network(network.backbone.prefix(seen(files, preprocessing_meant(UNTYPED, found))))
    expected = torch.cat([theirs(Image.open(file)) for file in files]).softmax(1)
    spread = (expected - expected[0]).abs().max()
    assert spread > 0
    assert (ours.softmax(1) - expected).abs().max() < tolerance * spread


@pytest.mark.parametrize(
    "saved",
    [
        None,
        {"crop_pct": 0.8, "interpolation": "bilinear", "img_size": 70},
        {"crop_mode": "squash", "crop_pct": 0.9, "interpolation": "", "mean": [0.3], "std": [0.2]},
    ],
)
def test_timm(saved, files, tmp_path):
    torch.manual_seed(0)
    model = varied(timm.create_model("test_resnet", num_classes=3))
    content = model.state_dict()
    if saved:
        content = {"state_dict": content, "args": argparse.Namespace(gp=None, **saved)}
    torch.save(content, tmp_path / "saved.pt")
    transform = create_transform(**resolve_data_config(saved, model=model))
    kept = added(tmp_path / "saved.pt", backbone="test_resnet")
    assert_same_answers(kept, files, lambda image: model(transform(image)[None]))


def test_torchvision(files, tmp_path):
    torch.manual_seed(0)
    model = varied(torchvision.models.shufflenet_v2_x0_5(num_classes=3))
    torch.save(model.state_dict(), tmp_path / "saved.pt")
    transform = torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT.transforms()
    kept = added(tmp_path / "saved.pt", backbone="torchvision:shufflenet_v2_x0_5")
    assert_same_answers(kept, files, lambda image: model(transform(image)[None]))


def test_each_of_torchvisions_weights_has_its_own_colours():
    name = "torchvision:efficientnet_v2_l"
    with torch.device("meta"):
        assert create_model(name).pretrained_cfg["mean"] == (0.5,) * 3
    assert torchvision_inputs(name)["std"] == [0.5] * 3


def vit(labels=3, **settings):
    torch.manual_seed(0)
    config = transformers.ViTConfig(num_labels=labels, **TOKENS, **settings)
    return varied(transformers.ViTForImageClassification(config))


SQUARE = {"height": SIZE, "width": SIZE}
PROCESSORS = {
    "ViT": {"size": SQUARE},
    "Siglip": {"size": SQUARE},
    "ConvNext": {"size": {"shortest_edge": SIZE}},
    "Levit": {"size": {"shortest_edge": SIZE}, "crop_size": SQUARE},
    "DeiT": {"size": {"height": 75, "width": 75}, "crop_size": SQUARE},
    "MobileViT": {"size": {"shortest_edge": 72}, "crop_size": SQUARE},
    "EfficientNet": {"size": SQUARE, "resample": 0, "rescale_offset": True},
    "PPLCNet": {"resize_short": 73, "crop_size": SQUARE},
}


@pytest.mark.parametrize("family", PROCESSORS)
def test_transformers(family, files, tmp_path):
    model, processor = vit(), getattr(transformers, f"{family}ImageProcessor")(**PROCESSORS[family])
    model.save_pretrained(tmp_path)
    if family == "Siglip":  # as a processor with a tokenizer saves it
        nested = {"image_processor": json.loads(processor.to_json_string())}
        (tmp_path / "processor_config.json").write_text(json.dumps(nested))
    else:
        processor.save_pretrained(tmp_path)

    def theirs(image):
        return model(**processor(image, return_tensors="pt")).logits

    assert_same_answers(added(checkpoint_in(tmp_path)), files, theirs, tolerance=0.02)


def test_a_processor_that_we_cannot_follow_asks_for_a_flag(tmp_path):
    settings = {"size": {"shortest_edge": SIZE}}  # so its pictures stay oblong
    (file := tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    assert ImageProcessor(file, settings).geometry() is None
    vit().save_pretrained(tmp_path)
    _, found = added(checkpoint_in(tmp_path))
    with pytest.raises(CasError, match=r"preprocessor_config\.json.*Give --crop or --no-crop"):
        preprocessing_meant(UNTYPED, found)
    assert not preprocessing_meant(UNTYPED.replace(no_crop=True), found).crop


@pytest.mark.parametrize(
    ("problem", "typed", "threshold"),
    [("regression", None, 0.5), ("multi_label_classification", None, 0), ("regression", 0.8, 0.8)],
)
@torch.no_grad()
def test_one_label_has_the_threshold_of_its_loss(problem, typed, threshold, tmp_path):
    model, shown = vit(1, problem_type=problem), pictures(6, SIZE)
    model.classifier.bias += threshold - model(2 * shown - 1).logits.mean()
    model.save_pretrained(tmp_path)
    network, _ = added(checkpoint_in(tmp_path), threshold=typed)
    expected = (model(2 * shown - 1).logits[:, 0] > threshold).tolist()
    assert len(set(expected)) == 2
    assert network(network.backbone.prefix(shown)).argmax(1).tolist() == expected


@pytest.fixture
def facts_of(tmp_path):
    state = timm.create_model("test_resnet", num_classes=3).state_dict()

    def read(saved):
        torch.save({"state_dict": state} | saved, tmp_path / "saved.pt")
        return added(tmp_path / "saved.pt", backbone="test_resnet", image_size=32)[1]

    return read


@pytest.mark.parametrize(
    "saved",
    [
        {"datamodule_hyper_parameters": {"mean": [0.2, 0.4, 0.6], "std": 0.2}},
        {"config": {"data": {"normalize": {"mean": "0.2, 0.4, 0.6", "std": [0.2]}}}},
        {"meta": {"img_norm_cfg": {"mean": [153, 102, 51], "std": [51] * 3, "to_rgb": False}}},
    ],
)
def test_saved_colours_are_found_on_any_scale_and_in_any_order(facts_of, saved):
    found = facts_of(saved)
    assert normalisation_meant(UNTYPED, found) == ((0.2, 0.4, 0.6), (0.2,) * 3)
    assert found.build.channels == ("bgr" if "meta" in saved else "rgb")


@pytest.mark.parametrize(
    ("saved", "flag"),
    [
        ({"interpolation": "random"}, {"filter": "bicubic"}),
        ({"crop_mode": "border"}, {"no_crop": True}),
        ({"mean": "imagenet"}, {"mean": 0.5}),
    ],
)
def test_a_saved_setting_is_followed_or_refused(facts_of, saved, flag):
    def meant(request):
        return preprocessing_meant(request, found), normalisation_meant(request, found)

    found = facts_of({"args": saved})
    with pytest.raises(CasError, match=f"--{next(iter(flag)).replace('_', '-')}"):
        meant(UNTYPED)
    meant(UNTYPED.replace(**flag))


def test_domainbed_resizes_the_whole_picture(facts_of):
    found = facts_of({"model_dict": {}})
    assert preprocessing_meant(UNTYPED, found) == Preprocessing(size=32)


def test_crop_cuts_a_square_picture_too(files):
    nothing_saved = CheckpointFacts(backbone="own")
    cropped = preprocessing_meant(UNTYPED.replace(crop=True), nothing_saved)
    steps = [torchvision.transforms.Resize(256), torchvision.transforms.CenterCrop(224)]
    expected = np.asarray(torchvision.transforms.Compose(steps)(Image.open(files[2])), int)
    assert np.array_equal(preprocess(Image.open(files[2]), cropped), expected)
    assert (preprocess(Image.new("RGB", (1, 10**6), "white"), cropped) == 255).all()


def test_stored_models_see_the_pixels_that_they_saw(files):
    for image in map(Image.open, files):
        for crop, resize in ((False, Image.Image.resize), (True, ImageOps.fit)):
            expected = resize(image, (50, 50), Image.Resampling.BILINEAR)
            assert np.array_equal(preprocess(image, Preprocessing(size=50, crop=crop)), expected)


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize("rounding", ["none", "timm", "torchvision", "transformers", "paddle"])
def test_the_printed_lines_resize_as_we_do(files, crop, rounding):
    share = 1 if rounding == "none" else 0.87
    ours = Preprocessing(size=50, crop=crop, crop_share=share, filter="bicubic", rounding=rounding)
    for image in map(Image.open, files):
        exec(resizing_lines(ours), names := {"image": image, "Image": Image, "ImageOps": ImageOps})
        assert np.array_equal(names["image"], preprocess(image, ours))
