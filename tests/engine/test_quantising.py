import torch
from torch import nn

from cas_core.engine.quantising import Int8Linear


def test_integers_give_a_layers_outputs_despite_huge_activations_and_whatever_the_batch():
    torch.manual_seed(0)
    layer, inputs = nn.Linear(96, 40), torch.randn(3, 20, 96)
    inputs[:, :, 5] += 300  # a channel that is huge at every token
    inputs[2] *= 1000  # and an image that is huge in every channel
    with torch.no_grad():
        exact, found, alone = (
            layer(inputs),
            Int8Linear(layer)(inputs),
            Int8Linear(layer)(inputs[:1]),
        )

    spread = exact.std(dim=1).mean(dim=1)
    errors = (found - exact).abs().mean(dim=(1, 2)) / spread
    assert errors.min() > 0
    assert errors.max() < 0.02
    torch.testing.assert_close(alone[0], found[0], rtol=1e-4, atol=1e-4)
