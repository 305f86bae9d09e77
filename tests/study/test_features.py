import numpy as np
import pytest

from cas_core.settings.measurements import ImageSet, Measurement
from cas_core.study import files
from cas_core.study import measurements as features
from cas_core.study.folders import LearnerFolder

WHAT = Measurement(kind="features", images=ImageSet(domain="d", split="all"), fingerprint="f")


def written(tmp_path, count):
    rng, folder = np.random.default_rng(count), LearnerFolder(tmp_path)
    ids = np.sort(rng.choice(2**62, count, replace=False))
    values = rng.normal(size=(count, 5)).astype(np.float16)
    head = np.ones((3, 5), np.float32), np.zeros(3, np.float32)
    features.write_features(folder, WHAT, ids, values, head)
    return folder.measurement_path(WHAT), ids, values


@pytest.mark.parametrize("count", [0, 1, 7, 23])
def test_every_way_of_reading_gives_the_same_rows(tmp_path, monkeypatch, count):
    monkeypatch.setattr(features, "_ROWS_AT_ONCE", 7)
    monkeypatch.setattr(files, "_ROWS_VERIFIED", 3)
    path, ids, values = written(tmp_path, count)
    found = features.read_features(path)
    assert np.array_equal(found.first(), values)
    assert np.array_equal(found.first(9), values[:9])
    assert np.array_equal(np.concatenate([values[:0], *found.chunks()]), values)
    some = np.random.default_rng(0).integers(count or 1, size=count)
    assert np.array_equal(found.of(ids[some]), values[some])


def test_a_flipped_bit_is_noticed(tmp_path):
    path, _, _ = written(tmp_path, 23)
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    with pytest.raises(files.DamagedFile):
        features.read_features(path)
