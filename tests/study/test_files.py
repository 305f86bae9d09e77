import numpy as np
import pytest

from cas_core.settings.measurements import Extraction, ImageSet, Measurement
from cas_core.study.files import DamagedFile, read_arrays, read_header, replacing, write_arrays
from cas_core.study.folders import LearnerFolder, measurement_in
from cas_core.study.measurements import read_table, write_table
from cas_core.study.records import TrainingRecord
from tests.support.tables import synthetic_table

EFFECTS = Measurement(
    kind="effects",
    images=ImageSet(domain="../猫", split="val"),
    fingerprint="1",
    extraction=Extraction(),
)


def test_arrays_of_any_shape_and_order_come_back(tmp_path):
    arrays = {"scalar": np.array(3), "empty": np.zeros((0, 2)), "turned": np.eye(3, 5, 1).T}
    write_arrays(tmp_path / "a", arrays, {"note": "猫"})
    np.testing.assert_equal(read_arrays(tmp_path / "a"), arrays)
    assert read_header(tmp_path / "a") == {"note": "猫"}


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-1] + b"\x07", lambda b: b""])
def test_a_damaged_file_is_named(tmp_path, damage):
    path = tmp_path / "weights"
    write_arrays(path, {"w": np.arange(9.0)})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DamagedFile, match="weights is damaged"):
        read_arrays(path)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]


def test_an_effect_table_comes_back_whole(tmp_path):
    folder, table = LearnerFolder(tmp_path), synthetic_table()
    write_table(folder, EFFECTS, table)
    (path,) = folder.measurement_paths()
    assert measurement_in(path) == EFFECTS
    np.testing.assert_equal(vars(read_table(path)), vars(table))


@pytest.mark.parametrize(("again", "kept"), [(1.0, 1), (2.0, 0)])
def test_measurements_outlive_lost_weights_only_if_training_gives_the_same(tmp_path, again, kept):
    folder = LearnerFolder(tmp_path)
    folder.write_trained({"w": np.array([1.0])}, {}, TrainingRecord())
    folder.write_measurement(EFFECTS, {})
    folder.weights_path.unlink()
    folder.write_trained({"w": np.array([again])}, {}, TrainingRecord())
    assert len(folder.measurement_paths()) == kept
