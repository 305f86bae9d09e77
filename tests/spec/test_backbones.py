import pytest

from cas_core.errors import CasError
from cas_core.spec.backbones import backbone_name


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
    ],
)
def test_names_as_people_type_them(typed, name):
    assert backbone_name(typed) == name


def test_an_unknown_name_gets_the_nearest_and_what_works():
    with pytest.raises(CasError, match=r"Did you mean 'resnet18'\? These work: .*ConvNeXt"):
        backbone_name("resnt18")
    for typed in ("swin_tiny", "", "resnet18/../x", "resnetv2_50"):
        with pytest.raises(CasError, match="Unknown backbone"):
            backbone_name(typed)
