import torch
from torch import nn
from transformers.activations import ACT2FN

from cas_core.engine.quantising import Int8Linear, quantise
from cas_core.engine.references import Reference
from tests.support.references import write_transformers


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


def test_a_quantised_block_keeps_its_function_with_the_quicker_gelu():
    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(32, 64), ACT2FN["gelu_pytorch_tanh"], nn.Linear(64, 32))
    inputs = torch.randn(2, 10, 32)
    with torch.no_grad():
        exact = block(inputs)
        quantise(block)
        assert [type(layer) for layer in block] == [Int8Linear, nn.GELU, Int8Linear]
        assert (block(inputs) - exact).norm() < 0.02 * exact.norm()


def test_both_default_references_run_in_integers_on_a_cpu(tmp_path):
    images = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    for folder in write_transformers(tmp_path):
        found, exact = (
            Reference(folder, 32, torch.device("cpu"), in_floats).embed_batch(images)
            for in_floats in (False, True)
        )
        assert 0 < (found - exact).norm() < 0.05 * exact.norm()
