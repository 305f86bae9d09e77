import numpy as np
import pandas as pd
import pytest

from cas_core.data.splits import settle_splits


def rows(ids, labels="x", splits=""):
    paths = [f"{n}.png" for n in range(len(ids))]
    return pd.DataFrame({"id": ids, "path": paths, "domain": "a", "label": labels, "split": splits})


@pytest.mark.parametrize(("count", "validating"), [(1, 0), (2, 1), (3, 1), (10, 2), (37, 7)])
def test_a_fifth_validates_and_one_always_trains(count, validating):
    settled, _ = settle_splits(rows(np.random.default_rng(0).integers(2**63, size=count)))
    assert (settled["split"] == "val").sum() == validating


@pytest.mark.parametrize("seed", range(6))
def test_copies_never_straddle_and_order_does_not_matter(seed):
    random = np.random.default_rng(seed)
    ids = random.choice(random.integers(2**63, size=30), 50)
    words = [[""], ["train", "test"], ["", "train", "val", "test"]][seed % 3]
    given = rows(ids, random.choice(list("xyz"), 50), random.choice(words, 50))
    settled, _ = settle_splits(given)
    assert (settled.groupby("id")["split"].nunique() == 1).all()
    assert set(settled["id"]) == set(ids)
    only_tested = set(ids) - set(given.loc[given["split"] != "test", "id"])
    assert set(settled.loc[settled["split"] == "test", "id"]) == only_tested
    shuffled, _ = settle_splits(given.sample(frac=1, random_state=seed))
    assert shuffled.sort_index().equals(settled.sort_index())


def test_a_given_copy_moves_to_training_with_a_note():
    settled, notes = settle_splits(rows([1, 1, 2], splits=["train", "val", "val"]))
    assert list(settled["split"]) == ["train", "train", "val"]
    assert "copies in training" in notes[0]


def test_a_domain_given_only_for_testing_is_split_afresh():
    settled, notes = settle_splits(rows(range(10), splits="test"))
    assert settled["split"].value_counts().to_dict() == {"train": 8, "val": 2}
    assert "split afresh" in notes[0]
