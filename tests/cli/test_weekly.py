"""One checkpoint, its training images, and a new folder every week."""

import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from cas_core.engine import measure, references
from cas_core.estimates.history import history_of
from cas_core.runs import runner
from cas_core.study.reader import read_study
from tests.support.checkpoints import CHEAP, CLASSES, trained_elsewhere
from tests.support.images import write_shapes
from tests.support.references import write_references

pytestmark = pytest.mark.usefixtures("workers_in_process")
COLOURS = {"bar": (220, 40, 40), "dot": (40, 220, 40), "ring": (40, 40, 220)}


def paint(folder, name, count, seed):
    """Write images of one class, which is told by its colour."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng([seed, CLASSES.index(name)])
    for number in range(count):
        pixels = rng.normal(COLOURS[name], 25, (32, 32, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{name}-{seed}-{number}.png")


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    model = trained_elsewhere(write_shapes(folder / "shapes"), steps=1)
    torch.save(model.state_dict(), folder / "model.pt")
    for name in CLASSES:
        paint(folder / "training" / name, name, 12, seed=0)
    return folder, write_references(folder)


@pytest.fixture
def week(tmp_path):
    for name in CLASSES:
        paint(tmp_path / "week", name, 10, seed=1)
    return tmp_path / "week"


@pytest.fixture
def start(cas, given, monkeypatch):
    folder, eyes = given
    monkeypatch.setenv("CAS_REFERENCES", ",".join(map(str, eyes)))
    model = "--model", folder / "model.pt", "--data", folder / "training", "--image-size", 32
    return lambda new, *more, study="mine": cas(
        "assess", study, new, *model, "--backbone", "convnet", *CHEAP, *more
    )


@pytest.fixture
def seen(monkeypatch):
    """How many images the references and the model are shown."""
    counts = {"references": 0, "model": 0}
    embed, one_pass = references.Reference.embed_batch, measure._one_pass

    def counted_embed(self, images):
        counts["references"] += len(images) / 2
        return embed(self, images)

    def counted_pass(loaded, images, rows, *more):
        counts["model"] += len(rows)
        return one_pass(loaded, images, rows, *more)

    monkeypatch.setattr(references.Reference, "embed_batch", counted_embed)
    monkeypatch.setattr(measure, "_one_pass", counted_pass)
    return counts


def test_one_command_gives_the_answer_and_gates_a_release(start, cas, week):
    found = start(week, "--json").json
    right = [row["path"].startswith(row["predicted"]) for row in found["predictions"]]
    assert (found["basis"], found["unknown_share"]) == ("estimated", 0)
    assert found["accuracy"] == pytest.approx(np.mean(right), abs=0.02)
    assert not any(row["unknown"] for row in found["predictions"])
    assert sum("may include training images" in line for line in found["warnings"]) == 1

    limits = found["accuracy_low"] / 2, found["accuracy"], (1 + found["accuracy_high"]) / 2
    gated = [cas("assess", "mine", week, "--min-accuracy", limit) for limit in limits]
    assert [each.status for each in gated] == [0, 3, 1]
    assert gated[2].err.splitlines()[-1].startswith("Failed: the accuracy is")
    assert "★" not in gated[0].out
    assert cas("assess", "mine", week, "--min-recall", "90%").status == 1
    assert "less than or equal to 1" in cas("assess", "mine", week, "--min-recall", 90).mistake


def test_a_large_folder_has_provisional_answers_and_is_judged_only_until_that_settles(
    start, week, seen, monkeypatch
):
    for name in CLASSES:
        paint(week, name, 40, seed=2)
    monkeypatch.setattr("cas_core.estimates.references._NEW_IMAGES", 140)
    monkeypatch.setattr("cas_core.estimates.references._PROVISIONAL_IMAGES", (30,))
    monkeypatch.setattr("cas_core.estimates.judge._LEAST_NARROWING", 0.5)
    records = []
    write = runner.write_record
    monkeypatch.setattr(runner, "write_record", lambda *x: (records.append(x[1]), write(*x)))
    outcome = start(week, "--json")

    found, answers = outcome.json, {record.provisional for record in records} - {""}
    right = [row["path"].startswith(row["predicted"]) for row in found["predictions"]]
    low, high = map(int, re.findall(r"(\d+)%", *answers))
    assert low <= 100 * np.mean(right) <= high
    assert "judging by 30 of them" in answers.pop()
    assert (records[-1].provisional, "judging by" in outcome.out + outcome.err) == ("", False)
    assert (seen["references"], found["images"], len(right)) == (36 + 70, 70, 150)
    shares = [x.stage_share for x in records if x.stage.startswith("The references are judging")]
    assert shares == sorted(shares)
    assert shares[0] == 0
    doubted = [row["doubt"] > 0.5 for row in found["predictions"]]
    assert doubted == [not each for each in right]


def test_a_folder_that_grows_costs_only_its_new_images(start, cas, week, seen, workspace, tmp_path):
    first = start(week, "--json").json
    (tmp_path / "labels.csv").write_text("path,class\nbar-1-0.png,bar\n")
    assert cas("label", "mine", "week", tmp_path / "labels.csv").status == 0
    files = len(read_study(workspace, "mine").learners[0].folder.measurement_paths())

    seen.update(references=0, model=0)
    paint(week, "dot", 7, seed=2)
    outcome = cas("assess", "mine", week)
    assert seen == {"references": 7, "model": 7}
    assert "Since the last assessment" in outcome.out
    study = read_study(workspace, "mine")
    (model,) = study.learners
    assert len(model.folder.measurement_paths()) == files
    assert len(study.catalogs) == 2
    earlier, latest = history_of(study, model)
    assert (
        earlier.accuracy.value
        == pytest.approx(first["accuracy"], abs=0.01)
        != latest.accuracy.value
    )

    renamed = shutil.copytree(week, tmp_path / "renamed")
    again = cas("assess", "mine", renamed, "--json").json
    assert [row["label"] for row in again["predictions"] if row["label"]] == ["bar"]
    assert start(week, study="another").status == 0
    assert seen["references"] == 7  # all studies share the references' features


def test_the_repaired_model_is_assessed_and_exported_next_week(start, cas, week, tmp_path):
    assert start(week).status == 0
    repaired = cas("repair", "mine", "week", "--json").json["learner"]
    for name in CLASSES:
        paint(tmp_path / "next", name, 10, seed=3)
    found = cas("assess", "mine", tmp_path / "next", "--json").json
    assert found["learner"] == repaired
    assert len(found["scores"]) == 2
    assert repaired in cas("export-model", "mine", "-o", tmp_path / "model.safetensors").err


def test_bad_input_gets_one_line_and_leaves_no_study(start, cas, workspace, tmp_path):
    assert "no folder" in start(tmp_path / "nowhere").mistake
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "torn.png").write_bytes(b"torn")
    assert "image" in start(tmp_path / "notes").mistake
    assert workspace.study_names() == []
    assert "--model" in cas("assess", "mine", tmp_path / "notes", "--data", tmp_path).mistake


def test_without_references_there_is_no_estimate_and_a_way_on(start, week, monkeypatch, tmp_path):
    monkeypatch.setenv("CAS_REFERENCES", f"{tmp_path},{tmp_path / 'week'}")
    outcome = start(week, "--json")
    assert outcome.json["accuracy"] is None
    assert "Label 30" in outcome.json["reason"]
    assert "--reference" in outcome.err
    assert "neither a folder" in start(week, "--reference", tmp_path / "nowhere").mistake
