"""What version 0.1 stored opens whole, with the same numbers. Never rewrite a fixture to pass."""

import json
import shlex
import shutil
import tarfile

import numpy as np
import pytest
from pydantic import BaseModel

import cas_core
from cas_core.study.damage import damage_in
from cas_core.study.labels import read_labels
from cas_core.study.progress import runs_of
from cas_core.study.reader import read_study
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


def test_it_keeps_its_labels_repair_added_model_and_names(digits, workspace):
    study = read_study(workspace, "digits")
    paths = study.catalog(study.assessed["night"]).images.set_index("id")["path"]
    labels = {paths[image]: label for image, label in read_labels(digits, "night").items()}
    kept = {path: {"name": label.name, "random": label.random} for path, label in labels.items()}
    assert kept == NUMBERS["labels"]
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
