import pandas as pd
import pytest

from cas_core.data import splits as folds
from cas_core.data.catalog import COLUMNS, UNLABELLED, Catalog
from cas_core.errors import CasError

ROWS = [
    (1, "a", "cat", "train"),
    (2, "a", "cat", "val"),
    (3, "a", "cat", "test"),
    (4, "a", "dog", "train"),
    (5, "a", "dog", "train"),
    (5, "b", "dog", "val"),
    (6, "b", "dog", "train"),
    (4, "held", "dog", "val"),
    (7, "held", "owl", "train"),
    (8, "new", UNLABELLED, "train"),
]


def catalog_of(rows, folder="x"):
    records = [(id_, f"{folder}/{n}", *rest) for n, (id_, *rest) in enumerate(rows)]
    return Catalog(pd.DataFrame(records, columns=COLUMNS))


CATALOG = catalog_of(ROWS)
FOLD = folds.make_fold(CATALOG, ["b", "a"])


def test_a_fold_knows_nothing_of_paths_or_held_out_images():
    assert (FOLD.sources, FOLD.classes) == (("a", "b"), ("cat", "dog"))
    assert folds.make_fold(catalog_of(ROWS[:7], "y"), ["a", "b"]) == FOLD
    assert catalog_of(ROWS, "y").key != CATALOG.key


@pytest.mark.parametrize(
    "row", [(9, "a", "cat", "val"), (2, "a", "dog", "val"), (2, "a", "cat", "train")]
)
def test_a_fold_changes_with_any_source_image_label_or_split(row):
    assert folds.make_fold(catalog_of([ROWS[0], row, *ROWS[2:]]), ["a", "b"]) != FOLD


def test_one_class_makes_no_fold():
    with pytest.raises(CasError, match="only 'dog'"):
        folds.make_fold(CATALOG, ["b"])


def test_training_drops_copies_of_source_validation_but_not_of_held_out_images():
    assert list(folds.training_rows(CATALOG, FOLD)["id"]) == [1, 4, 6]
    assert list(folds.validation_rows(CATALOG, FOLD)["id"]) == [2, 5]


@pytest.mark.parametrize(
    ("domain", "expected"),
    [("a", [[2, 0], [1, 0], [4, 1]]), ("held", [[4, 1]]), ("new", [[8, -1]])],
)
def test_candidates_put_validation_first_and_drop_unknown_classes(domain, expected):
    rows = folds.candidate_rows(CATALOG, FOLD, folds.image_set(FOLD, domain))
    assert rows[["id", "y"]].to_numpy().tolist() == expected


def test_a_sample_takes_the_first_distinct_images_of_each_class():
    rows = pd.DataFrame({"id": [9, 9, 3, 7, 1], "y": [1, 1, 0, 1, 1]})
    assert list(folds.sample_by_class(rows, 2)["id"]) == [3, 9, 7]
