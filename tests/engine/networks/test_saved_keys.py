"""A state dict comes back under its own keys, and takes a new head."""

import pytest
import timm
import torch
import torchvision
import transformers
from safetensors.torch import load_file
from torch import nn

from cas_core.data.saved_models import checkpoint_in
from cas_core.engine.networks.architectures import given_factory
from cas_core.engine.networks.saved_keys import saved_state
from cas_core.errors import CasError
from cas_core.settings.models import Build
from tests.support.libraries import added, assert_same_probabilities, varied

SIZE = 32


def resnet(outputs=3):
    return timm.create_model("test_resnet", num_classes=outputs)


class Tempered(nn.Module):
    """As DomainBed has it: every weight under two names, beside a part for training."""

    def __init__(self):
        super().__init__()
        self.featurizer, self.classifier = resnet(0), nn.Linear(96, 3)
        self.network = nn.Sequential(self.featurizer, self.classifier)
        self.discriminator = nn.Linear(96, 2)

    def forward(self, images):
        return self.network(images) / 0.5


def distilled():
    shape = {"img_size": SIZE, "embed_dim": 12, "depth": 4}
    return timm.create_model("deit_tiny_distilled_patch16_224", num_classes=3, **shape)


def restored(checkpoint, changed, **asked):
    """The network, with a new head if `changed`, and its state dict under the saved keys."""
    network, found = added(checkpoint, image_size=SIZE, **asked)
    change = [changed * torch.randn_like(part) for part in network.head.parameters()]
    for part, more in zip(network.head.parameters(), change, strict=True):
        part.data += more
    state = saved_state(found.saved_keys, load_file(checkpoint.with_name("kept")), change)
    return network, (found.mean, found.std), state


@pytest.mark.parametrize(
    ("build", "backbone"),
    [
        (resnet, "test_resnet"),
        (lambda: resnet(1), "test_resnet"),
        (lambda: torchvision.models.mobilenet_v2(num_classes=3), "mobilenetv2_100"),
        (Tempered, None),
        (distilled, None),
    ],
)
def test_it_loads_into_its_own_class_with_the_old_head_or_a_new_one(build, backbone, tmp_path):
    torch.manual_seed(0)
    model, file = varied(build(), SIZE), tmp_path / "saved.pt"
    torch.save({"epoch": 3, "state_dict": model.state_dict()}, file)
    asked = {"backbone": backbone} if backbone else {"factory": Build(factory="f.py:f")}
    with given_factory(build):
        torch.testing.assert_close(
            restored(file, 0, **asked)[2], model.state_dict(), rtol=0, atol=0
        )
        network, colours, state = restored(file, 1, **asked)
    model.load_state_dict(state)

    def theirs(images):
        logits = model(images)
        return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    assert_same_probabilities(network, theirs, colours, SIZE)


def test_a_vit_of_transformers_gets_its_queries_keys_and_values_apart_again(tmp_path):
    shape = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768}
    config = transformers.ViTConfig(image_size=SIZE, num_labels=3, **shape)
    model = varied(transformers.ViTForImageClassification(config), SIZE)
    model.save_pretrained(tmp_path)
    network, colours, state = restored(checkpoint_in(tmp_path), 1)
    assert network.backbone.layout and state.keys() == load_file(checkpoint_in(tmp_path)).keys()
    assert (tmp_path / "kept").stat().st_size < 1.02 * checkpoint_in(tmp_path).stat().st_size
    model = type(model).from_pretrained(None, config=model.config, state_dict=state)
    assert_same_probabilities(network, lambda images: model(images).logits, colours, SIZE)


def test_parts_averages_and_halves_come_back_as_they_were(tmp_path):
    own, average, file = resnet(), resnet().bfloat16(), tmp_path / "saved.pt"
    parts = {"encoder": resnet(0).state_dict(), "classifier": own.fc.state_dict()}
    both = {"model": own.state_dict(), "model_ema": average.state_dict()}
    for content, ema, expected in ((parts, False, parts), (both, True, average.state_dict())):
        torch.save(content, file)
        state = restored(file, 0, backbone="test_resnet", ema=ema)[2]
        torch.testing.assert_close(state, expected, rtol=0, atol=0)


def test_a_new_head_that_does_not_fit_the_old_keys_is_refused(tmp_path):
    state = {key: value for key, value in resnet().state_dict().items() if key != "fc.bias"}
    torch.save(state, tmp_path / "saved.pt")
    with pytest.raises(CasError, match="no bias"):
        restored(tmp_path / "saved.pt", 1, backbone="test_resnet")
