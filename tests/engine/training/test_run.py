import pytest
import torch

from cas_core.engine import device as precision
from cas_core.engine.networks.network import Network
from cas_core.engine.training import loop
from cas_core.engine.training.loop import train
from cas_core.errors import CasError
from cas_core.settings.objectives import OBJECTIVES
from tests.support.training import CLASSES, fold_data, same_weights, small_backbone, small_spec

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    return tmp_path / "checkpoint.safetensors"


def interrupt(spec, backbone, data, checkpoint, after):
    def stop(step, steps, history):
        if step == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(spec, backbone, CLASSES, data, checkpoint, stop)


def finish(spec, backbone, data, checkpoint):
    taken = []
    trained = train(spec, backbone, CLASSES, data, checkpoint, lambda step, *_: taken.append(step))
    return trained, taken


@pytest.mark.parametrize(
    ("spec", "after"),
    [
        (small_spec("irm", steps=10), 1),
        (small_spec("dann", augment="cached", balance_classes=True), 2),
        (small_spec("mixup", augment="fresh").replace(regularizer="dropout"), 3),
        (small_spec("cirl", ratio=None, optimizer="sgd", head_first=True, blend=0.5), 2),
        (small_spec("cirl"), 4),
    ],
)
def test_a_resumed_training_ends_bit_for_bit_the_same(spec, after, sources, convnet, checkpoint):
    undisturbed = train(spec, convnet, CLASSES, sources)
    interrupt(spec, convnet, sources, checkpoint, after)
    resumed, taken = finish(spec, convnet, sources, checkpoint)
    assert taken == list(range(after + 1, spec.recipe.steps + 1))
    assert same_weights(resumed.network, undisturbed.network)
    assert resumed.history == undisturbed.history
    torch.testing.assert_close(resumed.diagnostics, undisturbed.diagnostics, rtol=0, atol=0)
    assert not checkpoint.exists()


def test_a_damaged_checkpoint_or_anothers_is_ignored(sources, convnet, checkpoint):
    interrupt(small_spec().replace(seed=1), convnet, sources, checkpoint, 2)
    assert finish(small_spec(), convnet, sources, checkpoint)[1] == [1, 2, 3, 4]
    interrupt(small_spec(), convnet, sources, checkpoint, 2)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9] + b"corrupted")
    assert finish(small_spec(), convnet, sources, checkpoint)[1] == [1, 2, 3, 4]


def test_a_short_training_writes_no_checkpoint(sources, convnet, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 3600)
    interrupt(small_spec(), convnet, sources, tmp_path / "checkpoint", 4)
    assert not list(tmp_path.iterdir())


def test_a_batch_too_large_for_the_device_trains_the_same_in_pieces(sources, convnet, monkeypatch):
    whole, features = train(small_spec("coral"), convnet, CLASSES, sources), Network.features

    def in_little_memory(network, prefixed, *edit):
        if len(prefixed) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return features(network, prefixed, *edit)

    monkeypatch.setattr(Network, "features", in_little_memory)
    pieces = train(small_spec("coral"), convnet, CLASSES, sources)
    for term in ("loss", "penalty"):
        assert pieces.history[term] == pytest.approx(whole.history[term], rel=1e-3)
    with pytest.raises(CasError, match="Lower batch_size"):
        train(small_spec(ratio=None), convnet, CLASSES, sources)


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("ratio", [4, None])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_cuda_in_mixed_precision_follows_the_cpu_and_resumes(
    objective, ratio, shapes_folder, sources, checkpoint, tmp_path
):
    spec, on_cuda = small_spec(objective, ratio), fold_data(shapes_folder, tmp_path, device="cuda")
    expected = train(spec, small_backbone(), CLASSES, sources).history["loss"]
    interrupt(spec, small_backbone(), on_cuda, checkpoint, 2)
    trained, taken = finish(spec, small_backbone(), on_cuda, checkpoint)
    assert taken == [3, 4]
    assert trained.history["loss"] == pytest.approx(expected, rel=0.15)
    assert trained.network.head.weight.dtype == torch.float32


@pytest.mark.gpu
@needs_cuda
def test_activations_on_cuda_equal_the_cpus(shapes_folder, sources, tmp_path):
    on_cuda = fold_data(shapes_folder, tmp_path, device="cuda")
    given, expected = (
        data.images.feed(data.training, small_backbone()).take(range(40))
        for data in (on_cuda, sources)
    )
    assert given.is_cuda
    assert (given.cpu() - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("capable", [True, False])
def test_a_cpu_trains_in_bfloat16_where_it_can(capable, convnet, sources, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: capable)
    rough, fine = (
        train(small_spec(cpu_precision=name), convnet, CLASSES, sources)
        for name in ("bfloat16", "float32")
    )
    assert same_weights(rough.network, fine.network) != capable
    assert rough.history["loss"] == pytest.approx(fine.history["loss"], rel=0.02)
