import pytest

from cas_core.errors import CasError
from cas_core.settings.backbones import backbone_name


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        (" ResNet-18 ", "resnet18"),
        ("ResNet 152", "resnet152"),
        ("ViT-Base", "vit_base"),
        ("DINOv2 small", "dinov2_small"),
        ("MLP-Mixer", "mixer_b16_224"),
        ("mobilenet_v2", "mobilenetv2_100"),
        ("ResNet50.A1_in1k", "resnet50.a1_in1k"),
        ("EfficientNet-B0", "efficientnet_b0"),
        ("hf_hub:timm/resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("shufflenet_v2_x0_5", "torchvision:shufflenet_v2_x0_5"),
        ("google/vit-base-patch16-224", "vit_base"),
        ("hf://microsoft/resnet-50", "microsoft/resnet-50"),
    ],
)
def test_names_as_people_type_them(typed, name):
    assert backbone_name(typed) == name


def test_an_unknown_name_gets_the_nearest_and_what_works():
    with pytest.raises(CasError, match=r"Did you mean 'resnet18'\? .*--factory"):
        backbone_name("resnt18")
    for typed in ("my_net", "", "resnet18/../x", "local-dir:x"):
        with pytest.raises(CasError, match="Unknown backbone"):
            backbone_name(typed)
