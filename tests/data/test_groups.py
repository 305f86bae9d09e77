import numpy as np
import pandas as pd
import pytest

from cas_core.data.catalog import Catalog
from cas_core.data.scan import scan
from cas_core.data.splits import make_fold, settle_splits, training_rows, validation_rows
from cas_core.settings.measurements import DataOptions
from tests.support.datasets import content_of, rearrange


def grouped(seed, domains="a", groups=40):
    random = np.random.default_rng(seed)
    count = 400 * len(domains)
    return pd.DataFrame(
        {
            "id": random.integers(2**63, size=count),
            "path": [f"{n}.png" for n in range(count)],
            "domain": random.choice(list(domains), count),
            "label": random.choice(list("xyz"), count, p=[0.6, 0.3, 0.1]),
            "split": "",
            "group": random.choice(random.integers(1, 2**63, size=groups), count),
        }
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_group_stays_on_one_side_and_about_a_fifth_validates(seed):
    given = grouped(seed)
    settled, notes = settle_splits(given)
    assert (settled.groupby("group")["split"].nunique() == 1).all() and not notes
    assert (settled["split"] == "val").groupby(settled["label"]).mean().between(0.1, 0.35).all()
    shuffled, _ = settle_splits(given.sample(frac=1, random_state=seed))
    assert shuffled.sort_index().equals(settled.sort_index())
    given.loc[:9, "id"] = given.loc[10:19, "id"].to_numpy()
    settled, _ = settle_splits(given)
    assert all((settled.groupby(x)["split"].nunique() == 1).all() for x in ("id", "group"))


def test_a_class_of_one_group_trains_and_is_named():
    given = grouped(0)
    given.loc[given["label"] == "z", "group"] = 7
    settled, notes = settle_splits(given)
    assert set(settled.loc[settled["label"] == "z", "split"]) == {"train"}
    assert notes == ["a: no group validates 'z'."]


def test_a_group_that_validates_in_one_source_trains_in_no_other():
    given = grouped(1, "abc", groups=150)
    settled, notes = settle_splits(given)
    assert (settled.groupby("group")["split"].nunique() > 1).any()
    assert "lie in several domains" in notes[-1]
    catalog = Catalog(settled)
    fold = make_fold(catalog, ["a", "b"])
    trained, validated = training_rows(catalog, fold), validation_rows(catalog, fold)
    assert len(trained) > 500 and not trained["group"].isin(validated["group"]).any()
    assert make_fold(Catalog(settle_splits(given[given["domain"] != "c"])[0]), ["a", "b"]) == fold


@pytest.mark.parametrize("given", [False, True])
def test_a_column_of_patients_is_named_and_then_kept_whole(plain, top, workspace, given):
    rows = pd.DataFrame(rearrange(plain, top, "img/{id}.png"))
    rows["Patient ID"] = rows["domain"] + (rows.index % 3).astype(str)
    rows.drop(columns=["id"] if given else ["id", "split"]).to_csv(top / "all.csv", index=False)
    unasked = scan(top)
    assert content_of(unasked) == content_of(plain)
    assert "'Patient ID'" in unasked.catalog.notes[0]
    catalog = scan(top, DataOptions(columns={"group": "patient_id"})).catalog
    patients = catalog.images["id"].map(rows.set_index("id")["Patient ID"])
    sides = catalog.images.groupby(patients)["split"].nunique()
    assert (sides.max() == 2) == given == ("your splits put" in " ".join(catalog.notes))
    assert set(catalog.images["split"]) == {"train", "val"}
    study = workspace.study("s")
    study.write_catalog(catalog)
    assert study.catalog(study.catalog_records()[0]).fingerprints == catalog.fingerprints


def test_a_level_of_folders_can_be_the_group(plain, top):
    rearrange(plain, top, "{label}/{domain}/{id}.png")
    images = scan(top, DataOptions(layout="class/group")).catalog.images
    sides = images.groupby(images["path"].str.split("/").str[1])["split"].unique()
    assert sorted(map(list, sides)) == [["train"], ["val"]]
    assert set(images["domain"]) == {"down"}
