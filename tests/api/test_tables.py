"""The tables that a notebook gets, against each other and against the commands' JSON."""

import doctest
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cas_core
from cas_core.cli.output import print_json
from cas_core.study.reader import read_study
from tests.support.studies import HOSTILE, write_study

SMALL = {"classes": 5, "domains": "abc", "learners": 3, "widths": (64, 64), "each": 40}
METHODS = [name for name in dir(cas_core.Study) if not name.startswith("_")]


@pytest.fixture
def study(workspace):
    write_study(workspace, **SMALL, features=True, assessed="new", weights=True)
    return cas_core.open_study("planted")


@pytest.fixture
def demo(workspace, demo_workspace, workers_in_process, tmp_path, monkeypatch):
    """A copy of the demo, with some of its images in `new_images` of the working directory."""
    for part in ("studies", "locations"):
        shutil.copytree(demo_workspace.path / part, workspace.path / part)
    found = read_study(workspace, "demo")
    shutil.copytree(found.image_root(found.catalogs[0]) / "street/digit 3", tmp_path / "new_images")
    monkeypatch.chdir(tmp_path)
    return cas_core.open_study("demo")


@pytest.fixture
def as_printed(capsys):
    def convert(value):
        capsys.readouterr()
        print_json(value)
        return json.loads(capsys.readouterr().out)

    return convert


@pytest.mark.parametrize("domain", ["a", "c"])
def test_recall_is_that_of_the_predictions(study, domain):
    model = study.advice()["learner"]
    answers, classes = study.predictions(model, domain), study.classes(model, domain)
    right = (answers["predicted"] == answers["label"]).groupby(answers["label"])
    assert classes["recall"].tolist() == pytest.approx(right.mean().tolist())
    assert classes["images"].tolist() == right.size().tolist()
    assert classes.attrs == {"basis": "measured", "reason": None}


def test_without_labels_the_figures_are_estimates(study):
    advice = study.advice("new")
    answers, classes = (ask(advice["learner"], "new") for ask in (study.predictions, study.classes))
    assert answers["label"].isna().all()
    assert advice["basis"] == classes.attrs["basis"] == "estimated"
    assert advice["accuracy"] == pytest.approx(1 - answers["doubt"].mean(), abs=1e-4)
    pd.testing.assert_frame_equal(classes[advice["classes"].columns], advice["classes"])


@pytest.mark.parametrize("domain", ["a", "c", "new"])
def test_features_and_predictions_share_their_rows(study, domain):
    """A planted head reads its logits, divided by 16, off the first columns."""
    model = study.advice()["learner"]
    shares = np.exp(16 * study.features(model, domain)[:, :5])
    confidence = study.predictions(model, domain)["confidence"]
    np.testing.assert_allclose(shares.max(axis=1) / shares.sum(axis=1), confidence, atol=0.005)


def test_classes_without_circuits_say_why(study):
    classes = study.classes(study.advice()["learner"], "c", effect="margin")
    assert classes["drift"].isna().all() and classes["recall"].notna().all()
    assert "have not been measured" in classes.attrs["reason"]


def test_changing_a_result_changes_no_later_one(study):
    model = study.advice()["learner"]
    for ask in (study.classes, study.predictions, study.features):
        first = ask(model, "new")
        kept = first.copy()
        first[:] = first[::-1].to_numpy() if ask != study.features else 0
        assert pd.DataFrame(ask(model, "new")).equals(pd.DataFrame(kept))


def test_the_back_test_and_a_repair_are_the_commands(study, cas, as_printed, tmp_path):
    study.ranking()[["learner"]].assign(mine=[3, 1, 2]).to_csv(
        file := tmp_path / "s.csv", index=False
    )
    flags = "--within", "backbone", "--scores", file, "--k", 9, "--json"
    rows = as_printed(study.backtest("Backbone", scores=file, k=9))
    assert rows == cas("backtest", "planted", *flags).json
    assert rows[-1]["score"] == "mine"
    repair = study.repair("new")
    assert as_printed(repair) == cas("repair", "planted", "new", "--json").json
    assert study.classes(repair["learner"], "new")["recall"].notna().all()


def test_an_assessment_is_the_commands_and_can_be_deleted(demo, cas, as_printed):
    found = demo.assess(Path("new_images"), "convnet-coral")
    printed = cas("assess", "demo", "new_images", "--learner", "convnet-coral", "--json").json
    assert as_printed(found) == printed
    demo.delete(domain="new_images")
    with pytest.raises(cas_core.CasError, match="new_images"):
        demo.advice("new_images")


def test_deleting_takes_one_model_and_never_the_study(study):
    first, *others = study.ranking()["learner"]
    for nothing in ({}, {"learner": ""}, {"learner": "resnet"}):
        with pytest.raises(cas_core.CasError):
            study.delete(**nothing)
    study.delete(learner=first)
    assert study.ranking()["learner"].tolist() == others


def test_the_summary_names_the_model_and_keeps_text_as_text(workspace):
    write_study(workspace, **SMALL | {"domains": HOSTILE[:3]})
    study = cas_core.open_study("planted")
    summary = study._repr_html_()
    assert study.advice()["learner"] in summary and "3 models" in summary
    assert "&lt;img src=x&gt;" in summary and "<img" not in summary


@pytest.mark.parametrize("options", [{"learners": 0}, {"waiting": 3}, {"failed": 3}])
def test_a_study_without_results_has_a_summary(workspace, options):
    write_study(workspace, **SMALL | options)
    summary = cas_core.open_study("planted")._repr_html_()
    assert "No model can be" in summary or "0 models" in summary


@pytest.mark.parametrize("name", METHODS)
def test_a_method_documents_its_parameters_and_its_example_runs(demo, name):
    method = getattr(demo, name)
    parameters, _, examples = inspect.getdoc(method).partition("Examples\n--------")
    assert all(each in parameters for each in inspect.signature(method).parameters)
    code = "".join(each.source for each in doctest.DocTestParser().get_examples(examples))
    assert f".{name}(" in code
    exec(code, {"open_study": cas_core.open_study, "Path": Path})
