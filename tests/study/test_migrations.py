"""What version 0.1 stored opens whole, with the same numbers. Never rewrite a fixture to pass."""

import json
import shlex
import shutil
import tarfile

import numpy as np
import pytest
from pydantic import BaseModel

import cas_core
from cas_core.estimates.class_report import class_report
from cas_core.estimates.labels import give_label, given_labels
from cas_core.estimates.repair import made_repair
from cas_core.study.damage import damage_in
from cas_core.study.labels import label_paths
from cas_core.study.progress import runs_of
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from tests.fixtures.write_digits_0_1 import FOLDER, RUN
from tests.support.runs import stamps

NUMBERS = json.loads((FOLDER / "numbers.json").read_bytes())
ERM, REPAIRED = NUMBERS["repair"]["from"], NUMBERS["repair"]["learner"]
RANKED = ("cas", "same_class", "other_class", "source_accuracy", "target_accuracy", "recommended")


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(FOLDER / "images.tar.xz") as pack:
        pack.extractall("images", filter="data")
    return tmp_path / "images"


@pytest.fixture
def digits(cas, workspace):
    assert cas("import", FOLDER / "study.zip").status == 0
    return workspace.study("digits")


def test_it_gives_the_same_numbers_and_is_not_written_to(cas, digits, workspace):
    before = stamps(digits.path)
    outcome = cas("rank", "digits", "--json")
    rows = {row["learner"]: row for row in outcome.json}
    for then in NUMBERS["rank"]:
        now = rows[then["learner"]]
        both = [np.array([row[key] for key in RANKED], float) for row in (now, then)]
        np.testing.assert_allclose(*both, atol=1e-6)
    assert len({row["pool"] for row in rows.values() if row["objective"]}) == 1

    study = cas_core.open_study("digits")
    for model, matrix in NUMBERS["matrix"].items():
        now = cas("matrix", "digits", model, "printed", "night", "--json").json["matrix"]
        np.testing.assert_allclose(np.array(now, float), np.array(matrix, float), atol=1e-5)
        answers = study.predictions(model, "night").set_index("path")
        for path, predicted, confidence in NUMBERS["predictions"][model]:
            assert answers.loc[path, "predicted"] == predicted
            assert answers.loc[path, "confidence"] == pytest.approx(confidence, 1e-5)
    assert damage_in(read_study(workspace, "digits")) == []
    assert stamps(digits.path) == before


def labels_in(workspace):
    """As version 0.1 listed them."""
    study = read_study(workspace, "digits")
    paths = study.catalog(study.assessed["night"]).images.set_index("id")["path"]
    given = given_labels(study, study.learner(ERM), "night")
    drawn = {image for sample in given.samples for image in sample.images}
    return {paths[i]: {"name": name, "random": i in drawn} for i, name in given.names.items()}


def test_its_random_labels_measure_what_they_did(digits, workspace):
    study, then = read_study(workspace, "digits"), NUMBERS["repair"]
    repair = made_repair(study, study.learner(REPAIRED))
    for model, when in ((ERM, "before"), (REPAIRED, "after")):
        report = class_report(study, study.learner(model), "night")
        assert (report.basis, report.images) == (then["basis"], then["images"])
        assert report.accuracy == getattr(repair, when).accuracy == pytest.approx(then[when])
    assert repair.classes[[*then["classes"][0]]].to_dict("records") == then["classes"]
    advice = cas_core.open_study("digits").advice("night")
    assert (advice["learner"], advice["chosen_by"]) == (REPAIRED, "labels")


def test_a_new_label_joins_the_old_ones_and_all_travel(cas, digits, workspace, tmp_path):
    study = read_study(workspace, "digits")
    ids = study.catalog(study.assessed["night"]).images.set_index("path")["id"]
    path = min(set(ids.index) - NUMBERS["labels"].keys())
    give_label(study, study.learner(ERM), "night", int(ids[path]), "digit 0")
    assert cas("export", "digits", "-o", tmp_path / "again.zip").status == 0
    assert cas("import", tmp_path / "again.zip", "--workspace", tmp_path / "other").status == 0
    kept = labels_in(Workspace(tmp_path / "other"))
    assert kept == NUMBERS["labels"] | {path: {"name": "digit 0", "random": False}}


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (lambda text: text[: text.rindex(b"digit")], 1),
        (lambda text: text.replace(b'"name"', b'"nbme"', 1), 1),
        (lambda text: text.replace(b'"random"', b'"rendom"', 1), 1),
        (lambda text: text.replace(b'"digit 1"', b'"digit 1\xff', 1), 1),
        (lambda text: text.replace(b'"images"', b'"imoges"'), 0),
        (lambda text: b"", 33),
    ],
    ids=["cut off", "name", "random", "quote", "images", "empty"],
)
def test_damage_to_its_labels_is_named_and_costs_only_what_it_hit(
    cas, digits, workspace, harm, lost
):
    (path,) = label_paths(digits, "night")
    path.write_bytes(damaged := harm(path.read_bytes()))
    kept = labels_in(workspace)
    assert len(kept) == len(NUMBERS["labels"]) - lost
    assert all(label == NUMBERS["labels"][image] for image, label in kept.items())
    assert "labels of 'night' are damaged" in cas("mend", "digits").err
    assert path.read_bytes() == damaged


def test_it_keeps_its_labels_repair_added_model_and_names(digits, workspace):
    assert labels_in(workspace) == NUMBERS["labels"]
    study = read_study(workspace, "digits")
    repaired = study.learner(REPAIRED).record.repaired
    assert (repaired.parent, repaired.domain, repaired.labels) == (ERM, "night", 9)
    assert study.learner("mine").record.added.mean == (0.5, 0.5, 0.5)
    assert dict(study.learner("convnet-irm").spec.objective_settings)["irm_weight"] == 10
    assert study.unit_names == {ERM: {"block3/neuron/1": "closed loop"}}
    assert study.default_setting.k == 4


def left_to_defaults(value):
    if isinstance(value, tuple):
        return [name for each in value for name in left_to_defaults(each)]
    if not isinstance(value, BaseModel):
        return []
    unset = [f"{type(value).__name__}.{x}" for x, _ in value if x not in value.model_fields_set]
    return unset + left_to_defaults(tuple(field for _, field in value))


@pytest.mark.parametrize("name", ["digits", "shapes"])
def test_a_migrated_model_takes_nothing_from_todays_defaults(name, digits, workspace):
    """If this fails, give the new setting its old value in `migrations.py`."""
    shutil.copytree(FOLDER.with_name("format-1") / "studies/shapes", workspace.study("shapes").path)
    for model in read_study(workspace, name).learners:
        record = model.record
        settings = record.spec, record.added, record.pooled_as, record.extractions, *model.files
        assert left_to_defaults(settings) == []


def test_its_exported_model_and_a_new_export_give_the_same_logits(cas, digits, images):
    assert cas("export-model", "digits", REPAIRED, "-o", "again.safetensors").status == 0
    for file in (FOLDER / "model.safetensors", "again.safetensors"):
        model = cas_core.load_model(file)
        logits = model(model.prepare([images / "night" / name for name in NUMBERS["logits"]]))
        np.testing.assert_allclose(logits, list(NUMBERS["logits"].values()), atol=1e-3)


def test_repeating_its_command_trains_nothing(cas, digits, images, workers_in_process):
    before = stamps(digits.path / "learners", "*.safetensors")
    for more in ("--objective erm", "--objective irm --recipe irm_weight=10"):
        assert "up to date" in cas(*shlex.split(f"{RUN} {more} --units adapter")).err
    assert stamps(digits.path / "learners", "*.safetensors") == before
    assert digits.manifest().format_version == 2


def test_a_model_of_changed_settings_is_announced_first_and_joins_the_old(
    cas, digits, images, workers_in_process
):
    before = stamps(digits.path, "*.safetensors")
    outcome = cas(*shlex.split(f"{RUN} --recipe learning_rate=0.01 --no-circuits"))
    said, _, _ = outcome.err.partition("1 model to do")
    assert "1 new model beside" in said and "learning_rate was 0.001 and is now 0.01" in said
    after = stamps(digits.path, "*.safetensors")
    assert after.items() > before.items()
    assert not [path for path in after.keys() - before.keys() if path.parent.name == "weights"]


def test_its_record_of_a_run_is_listed(cas, digits, workspace):
    orders = [{"verb": "extend", "values": {"study": "digits", "k": 9}}]
    old = {"orders": orders, "state": "cancelled", "estimate": {"seconds": 3}, "following": []}
    (folder := workspace.runs_path("digits") / "1").mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps(old))
    assert runs_of(workspace, "digits")[0].state == "cancelled"
    assert cas("runs", "--json").json[0]["commands"] == ["cas extend digits --k 9"]
