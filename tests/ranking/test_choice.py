"""One model is the model to take, whoever is asked."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cas_core import open_study
from cas_core.data.splits import image_set
from cas_core.estimates.references import files_of
from cas_core.estimates.repair import make_repair
from cas_core.ranking.choice import choose_model, model_to_take
from cas_core.settings.added import Added
from cas_core.study.files import write_record
from cas_core.study.measurements import write_predictions
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from tests.support.studies import NEW_DOMAIN, true_classes, write_study

SOURCES = ("cartoon", "photo")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("choice"))
    write_study(workspace, **NEW_DOMAIN | {"learners": 3})
    return workspace


@pytest.fixture
def now(original, workspace):
    """`now()` reads this test's copy. Sketch is held out with labels, and camera has none."""
    shutil.copytree(original.path, workspace.path)
    return lambda: read_study(workspace, "planted")


def plant(study, learner, domains, accuracy):
    """Make a model right on this share of the domains' images."""
    for domain in domains:
        found, truth = learner.predictions(domain), true_classes(files_of(study, learner, domain))
        is_right = np.argsort(found.ids).argsort() < round(accuracy * len(truth))
        answers = np.where(is_right, truth, (truth + 1) % len(learner.classes))
        logits = 4 * np.eye(len(learner.classes), dtype=np.float32)[answers]
        images = image_set(learner.fold, domain)
        (what,) = (x for x in learner.measurements("predictions") if x.images == images)
        write_predictions(learner.folder, what, replace(found, logits=logits))


def plant_a_winner_for_each(study):
    """Return the best model on the sources, on sketch and on camera."""
    for winner, domains in zip(study.learners, (SOURCES, ["sketch"], ["camera"]), strict=True):
        for learner in study.learners:
            plant(study, learner, domains, 0.9 if learner is winner else 0.5)
    return [learner.id for learner in study.learners]


def forget_references(study):
    shutil.rmtree(study.folder.path / "references")


def chosen(study, domain):
    choice = choose_model(study, domain)
    return choice.learner.id, choice.by


def test_labels_decide_and_else_the_estimate_and_else_the_sources(now):
    on_sources, on_sketch, on_camera = plant_a_winner_for_each(now())
    assert chosen(now(), "sketch") == (on_sketch, "labels")
    assert chosen(now(), "camera") == (on_camera, "estimate")
    assert chosen(now(), None) == (on_sources, "sources")
    assert choose_model(now(), "camera").accuracies.tolist() == pytest.approx([0.9, 0.5, 0.5], 0.05)
    forget_references(now())
    assert chosen(now(), "sketch") == (on_sketch, "labels")
    assert chosen(now(), "camera") == (on_sources, "sources")


def test_a_drawn_sample_decides_once_it_is_labelled(now, tmp_path):
    on_sources, _, on_camera = plant_a_winner_for_each(now())
    forget_references(now())
    study = open_study("planted")
    rows = study.label("camera", draw=30)
    assert chosen(now(), "camera") == (on_sources, "sources")
    rows["class"] = np.array(now().learners[0].classes)[true_classes(rows)]
    rows.to_csv(tmp_path / "labels.csv", index=False)
    study.label("camera", tmp_path / "labels.csv")
    assert chosen(now(), "camera") == (on_camera, "labels")


@pytest.mark.parametrize("best", range(3))
def test_a_tie_goes_to_the_better_model_on_the_sources(now, best):
    study = now()
    for number, learner in enumerate(study.learners):
        plant(study, learner, ["sketch"], 0.7)
        plant(study, learner, SOURCES, 0.9 if number == best else 0.8)
    assert chosen(now(), "sketch") == (study.learners[best].id, "labels")


def test_a_model_that_the_sources_cannot_tell_from_the_winner_is_named(now):
    study = now()
    for learner, accuracy in zip(study.learners, (0.89, 0.7, 0.9), strict=True):
        plant(study, learner, SOURCES, accuracy)
    close, _, best = (learner.id for learner in study.learners)
    choice = choose_model(now(), None)
    assert (choice.learner.id, [each.id for each in choice.tied]) == (best, [close])
    assert choose_model(now(), "sketch").tied == []


@pytest.mark.parametrize("validated", [False, True])
def test_a_checkpoint_wins_on_the_sources_only_with_its_validation_images(now, validated):
    """Without them, its source accuracy may be that of its training images."""
    study = now()
    checkpoint, runner_up, _ = study.learners
    for learner, accuracy in zip(study.learners, (1, 0.9, 0.8), strict=True):
        plant(study, learner, [*SOURCES, "sketch"], accuracy)
    half = (0.5,) * 3
    added = Added(name="mine", mean=half, std=half, outputs=range(5), validated=validated)
    record = checkpoint.record.model_copy(update={"origin": "added", "added": added})
    write_record(checkpoint.folder.record_path, record)
    assert chosen(now(), None)[0] == (checkpoint if validated else runner_up).id
    assert chosen(now(), "sketch")[0] == checkpoint.id


def test_a_repair_is_in_service_but_never_chosen_on_the_sources_alone(now, cas):
    study = now()
    parent = choose_model(study, None).learner
    repaired = make_repair(study, parent, "camera")
    assert chosen(now(), "camera") == (repaired, "estimate")
    assert chosen(now(), None)[0] == parent.id
    (star,) = (row for row in cas("rank", "planted", "--json").json if row["is_model_to_take"])
    assert star["learner"] == parent.id

    forget_references(study)
    assert chosen(now(), "camera") == (repaired, "sources")
    for learner in study.learners:  # so that the repair alone has answered there
        Path(learner.find("predictions", "camera").path).unlink()
    assert chosen(now(), "camera")[0] == model_to_take(now()).id == repaired


def test_export_model_writes_the_model_that_the_overview_shows(now, cas, monkeypatch, tmp_path):
    """A planted model has no network, so only the choice is tested here."""
    written = []
    monkeypatch.setattr(
        "cas_core.cli.sharing.write_model", lambda _, x, __: written.append(x) or []
    )
    monkeypatch.setattr("cas_core.runs.exporting.export_model", lambda *_: [])

    def export(*flags):
        outcome = cas("export-model", "planted", "-o", tmp_path / "model.safetensors", *flags)
        assert outcome.status == 0 and written[-1].id in outcome.err
        return written[-1].id

    study = open_study("planted")
    parent = export()
    assert parent == study.advice("camera")["learner"]
    repaired = study.repair("camera")["learner"]
    assert export() == study.export_model(tmp_path / "model.onnx") == repaired
    assert export(parent) == parent

    study.delete(learner=repaired)
    _, on_sketch, on_camera = plant_a_winner_for_each(now())
    assert (export(), export("--target", "sketch")) == (on_camera, on_sketch)


def test_a_ranking_has_one_star_among_all_its_pools(cas, workspace):
    options = {"classes": 3, "domains": "abc", "learners": 2, "widths": (64, 64)}
    write_study(workspace, targets=["c", None], ratios=(16,), **options)
    study = read_study(workspace, "planted")
    for target, by in ((None, "target"), ("c", "target"), ("none", "source")):
        flags = ("--target", target) if target else ()
        rows = cas("rank", "planted", "--json", *flags).json
        assert len({row["pool"] for row in rows}) > 1
        (star,) = (row for row in rows if row["is_model_to_take"])
        assert star[f"{by}_accuracy"] == max(row[f"{by}_accuracy"] or 0 for row in rows)
        assert star["learner"] == model_to_take(study, target).id
    assert cas("rank", "planted").out.count("★") == 1
