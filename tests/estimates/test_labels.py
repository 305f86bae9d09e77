"""Labels are a user's work: none is lost, overwritten unsaid, or made to stand for other images."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cas_core
from cas_core.data.catalog import Catalog
from cas_core.errors import CasError
from cas_core.estimates.class_report import class_report
from cas_core.estimates.labels import give_label, given_labels, remove_label
from cas_core.estimates.references import files_of
from cas_core.study.labels import LabelSample, add_step, journal_path, undo_step
from tests.support.studies import plant_references, true_classes


@pytest.fixture
def truth(now):
    """Each path's true class."""
    study, model = now()
    files = files_of(study, model, "camera")
    return pd.Series(np.array(model.classes)[true_classes(files)], files["path"])


@pytest.fixture
def label(now, tmp_path):
    """Keep the labels of a Series by path."""

    def keep(classes):
        classes.rename("class").rename_axis("path").to_csv(tmp_path / "labels.csv")
        return cas_core.open_study("planted").label(
            "camera", tmp_path / "labels.csv", learner=now()[1].id
        )

    return keep


def draw(now, count=30):
    return cas_core.open_study("planted").label("camera", draw=count, learner=now()[1].id)["path"]


def names(now):
    return given_labels(*now(), "camera").names


def recatalogue(now, change):
    """Assess the folder again, after `change` has been made to its catalog."""
    study, _ = now()
    study.folder.write_catalog(change(study.catalog(study.assessed["camera"])), "assessed")


def test_a_sample_measures_only_once_all_of_it_is_labelled(now, label, truth):
    drawn = draw(now)
    assert drawn.tolist() == draw(now).tolist()
    partly = label(truth[drawn[:29]])
    assert (partly["basis"], partly["pending"]) == ("estimated", 1)
    whole = label(truth[drawn[29:]])
    report = class_report(*now(), "camera")
    accuracy = np.mean(np.array(report.learner.classes)[report.predicted] == truth)
    assert (whole["basis"], report.images) == ("measured", 30)
    assert report.share.low < accuracy < report.share.high < report.share.low + 0.15


def test_a_second_sample_is_of_other_images_and_narrows_the_interval(now, label, truth):
    first = draw(now)
    one = label(truth[first])
    second = draw(now)
    two = label(truth[second])
    assert not set(first) & set(second)
    assert two["accuracy_high"] - two["accuracy_low"] < one["accuracy_high"] - one["accuracy_low"]


def test_labels_overrule_references_that_are_sure_and_wrong(now, label, truth):
    study, model = now()
    predictions = model.predictions("camera")
    plant_references(study.folder, "camera", predictions.ids, predictions.logits.argmax(axis=1))
    assert class_report(*now(), "camera").accuracy > 0.97
    label(truth[draw(now, 60)])
    report = class_report(*now(), "camera")
    accuracy = np.mean(np.array(model.classes)[report.predicted] == truth)
    assert report.share.low < accuracy < report.share.high < 0.95


def test_a_sample_does_not_stand_for_a_folder_that_has_grown(now):
    study, model = now()
    ids = model.predictions("camera").ids.tolist()
    add_step(
        study.workspace, study.folder, "camera", [LabelSample(population=ids[:50], images=ids[:30])]
    )
    for image in ids[:30]:
        give_label(study, model, "camera", image, model.classes[0])
    assert class_report(*now(), "camera").basis == "estimated"
    assert "no longer measures" in given_labels(*now(), "camera").warnings[0]
    assert len(names(now)) == 30


def test_unknown_means_none_of_the_classes_and_counts_as_wrong(now, label, truth):
    drawn = draw(now)
    found = label(pd.Series("Unknown", drawn))
    assert set(names(now).values()) == {None}
    assert found["accuracy"] < 0.05
    assert class_report(*now(), "camera").unknown_share > 0.95


def test_a_file_clears_no_sample_and_says_what_it_overwrites(now, label, truth):
    drawn = draw(now)
    label(truth[drawn])
    other = next(name for name in truth if name != truth[drawn[0]])
    found = label(pd.Series([other, ""], drawn[:2]))
    assert found["replaced"] == [f"{drawn[0]} was {truth[drawn[0]]!r}, and is now {other!r}."]
    assert (found["basis"], len(names(now))) == ("measured", 30)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [({"no/such.png": "dog"}, "line 3.*no image"), ({"2/1/1.png": "yeti"}, "line 3.*yeti")],
)
def test_one_wrong_row_keeps_none(now, label, truth, rows, cause):
    rows = {path.replace("2/", truth.index[0][:2], 1): name for path, name in rows.items()}
    with pytest.raises(CasError, match=cause):
        label(pd.concat([truth[:1], pd.Series(rows)]))
    assert names(now) == {}


def test_removal_and_undo_survive_a_restart(now):
    study, model = now()
    image = int(model.predictions("camera").ids[0])
    give_label(study, model, "camera", image, "dog")
    give_label(study, model, "camera", image, "horse")
    remove_label(study, "camera", image)
    for expected in ({}, {image: "horse"}, {image: "dog"}, {}, {}):
        assert names(now) == expected
        undo_step(study.workspace, study.folder, "camera")


def test_two_writers_at_once_lose_none(now):
    study, model = now()
    ids = model.predictions("camera").ids[:40].tolist()
    with ThreadPoolExecutor(4) as writers:
        list(writers.map(lambda image: give_label(study, model, "camera", image, "dog"), ids))
    assert set(names(now)) == set(ids)


def test_damage_is_named_and_the_rest_is_kept(now, label, truth, cas):
    label(truth[:5])
    path = journal_path(now()[0].folder, "camera")
    path.write_bytes(path.read_bytes()[:-20])
    assert len(names(now)) == 4
    assert "labels of 'camera' are damaged" in cas("mend", "planted").err
    label(truth[5:6])
    assert len(names(now)) == 5


def test_a_label_follows_an_image_whose_metadata_changed_or_its_user_is_told(now, label, truth):
    def with_looks(catalog):
        ids = catalog.images["id"]
        return replace(catalog, looks=pd.Series([f"{image:064x}" for image in ids], ids))

    def edited(catalog):
        ids = catalog.images["id"]
        looks = pd.Series(catalog.looks[ids].tolist(), ids + 10**6)
        looks.iloc[1] = "f" * 64  # this one is another picture now
        return Catalog(catalog.images.assign(id=ids + 10**6), looks=looks)

    recatalogue(now, with_looks)
    label(truth[:2])
    first = next(iter(names(now)))
    recatalogue(now, edited)
    assert names(now) == {first + 10**6: truth.iloc[0]}
    assert "1 label cannot be used" in given_labels(*now(), "camera").warnings[0]


def test_the_command_draws_keeps_and_spares_a_filled_file(now, cas, truth, tmp_path):
    file = tmp_path / "sample.csv"
    assert cas("label", "planted", "camera", "--draw", 30, "-o", file).status == 0
    rows = pd.read_csv(file)
    assert (list(rows), len(rows), rows["class"].count()) == (["path", "class"], 30, 0)
    rows.assign(**{"class": truth[rows["path"]].str.upper().tolist()}).to_csv(
        file, sep=";", index=False
    )
    assert "may hold labels" in cas("label", "planted", "camera", "--draw", 30, "-o", file).mistake
    assert "Measured on a sample of 30" in cas("label", "planted", "camera", file).out
    assert "either a FILE" in cas("label", "planted", "camera").mistake
    assert "photo" in cas("label", "planted", "photo", file).mistake
