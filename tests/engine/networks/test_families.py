import pytest
import timm
import torch
from torch.nn import functional as F

from cas_core.engine.networks.backbone import Backbone


@pytest.mark.parametrize("size", [32, 64, 112, 128])
def test_vgg_gives_timms_features_without_the_pooling_that_mps_lacks(size, monkeypatch):
    model = timm.models.vgg.VGG([4, "M", 4, "M", 4, "M", 6, "M"], num_classes=0)
    model.pre_logits = timm.models.vgg.ConvMlp(6, 10)
    model.pretrained_cfg = {"mean": (0.0,) * 3, "std": (1.0,) * 3}
    images = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    expected, pool = model.eval()(images), F.adaptive_avg_pool2d

    def as_on_mps(maps, output):
        assert output == 1 or maps.shape[-1] % output[-1] == 0
        return pool(maps, output)

    monkeypatch.setattr(F, "adaptive_avg_pool2d", as_on_mps)
    torch.testing.assert_close(Backbone(model, "late", size)(images), expected)
