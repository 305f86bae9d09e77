import numpy as np
import pytest

from cas_core.engine.training import projnorm as module
from cas_core.engine.training.batches import TrainingData
from cas_core.engine.training.loop import train
from cas_core.engine.training.projnorm import projnorm
from tests.support.training import CLASSES, fold_data, small_spec


@pytest.fixture
def single(shapes_folder, tmp_path):
    return fold_data(shapes_folder, tmp_path, sources=("a",))


def target(sources, rows):
    return TrainingData(sources.images, rows, rows[:0])


@pytest.mark.parametrize("ratio", [4, None])
def test_the_distance_is_zero_for_the_source_itself_and_grows_with_wrong_labels(
    ratio, single, convnet
):
    spec, rows = small_spec(ratio=ratio, steps=6, batch_size=18), single.training
    distances = [
        projnorm(
            spec,
            convnet,
            CLASSES,
            single,
            target(single, rows.assign(y=(rows["y"] + wrong) % CLASSES)),
        )
        for wrong in (0, np.arange(len(rows)) % 6 == 0, 1)
    ]
    assert 0 == distances[0] < distances[1] < distances[2]


def test_learners_with_one_start_share_the_training_on_source_labels(single, convnet, monkeypatch):
    sizes = []

    def counted(spec, backbone, classes, data):
        sizes.append(len(data.training))
        return train(spec, backbone, classes, data)

    monkeypatch.setattr(module, "train", counted)
    specs = small_spec("irm"), small_spec("cirl").replace(regularizer="dropout")
    first, second = (
        projnorm(s, convnet, CLASSES, single, target(single, single.validation)) for s in specs
    )
    assert first == second > 0
    assert sizes == [36, 9, 9]
