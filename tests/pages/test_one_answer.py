"""Pages, report, commands and Python give one answer, and each says when damage has moved it."""

import re
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import cas_core
from cas_core.study.pools import learner_labels
from cas_core.study.reader import read_study
from tests.support.apps import said, table
from tests.support.harm import HARMS
from tests.support.studies import write_study

SMALL = {"classes": ("cat", "dog", "eel"), "domains": "abc", "widths": (64, 64), "each": 60}


@pytest.fixture
def report(cas, tmp_path):
    def text(*flags):
        outcome = cas("report", "planted", "--no-images", "-o", tmp_path / "report.html", *flags)
        assert outcome.status == 0, outcome.err
        return BeautifulSoup((tmp_path / "report.html").read_bytes(), "html.parser").main

    return text


def test_every_surface_takes_one_model_and_sees_one_drift(cas, workspace, run_page, report):
    write_study(workspace, **SMALL, targets=[None], ratios=(16,))
    study = cas_core.open_study("planted")
    model = study.advice()["learner"]
    label = learner_labels(read_study(workspace, "planted").learners)[model]
    page, ranking = report(), table(run_page(workspace, "Ranking"), "ranking")

    assert f"★\xa0{label}," in said(run_page(workspace, "Overview"), "finding")
    assert ranking.loc[ranking["advice"] == "★", "label"].tolist() == [label]
    assert f"★\xa0{label}," in page.h1.text
    assert f"<b>{label}</b>," in study._repr_html_()
    assert study.ranking().query("is_model_to_take")["learner"].tolist() == [model]
    rows = cas("rank", "planted", "--json").json
    assert [row["learner"] for row in rows if row["is_model_to_take"]] == [model]

    pairs = [cas("matrix", "planted", model, *pair, "--json").json for pair in ("ab", "ac", "bc")]
    drift = 1 - sum(pair["matrix"][0][0] for pair in pairs) / 3
    shown = table(run_page(workspace, "Drift", learner=model), "classes").set_index("class")
    assert shown.loc["cat", "drift"] == pytest.approx(drift)
    assert study.classes(model)["drift"][0] == pytest.approx(drift)
    assert 1 - study.matrix(model).loc["cat", "cat"] == pytest.approx(drift)
    assert re.search(
        f"cat drifts most between the source.* {drift:.0%}", page.find(id="Drift").text
    )


@pytest.mark.parametrize(
    ("lost", "harm"),
    [*(("predictions", harm) for harm in HARMS), ("learner.json", "cut_off")],
)
def test_every_surface_names_the_file_that_moved_the_advice(
    cas, workspace, run_page, report, lost, harm
):
    write_study(workspace, **SMALL, learners=2)
    study = cas_core.open_study("planted")
    best = read_study(workspace, "planted").learner(study.advice()["learner"])
    path = Path(best.find(lost, "a").path) if lost == "predictions" else best.folder.path / lost
    HARMS[harm](path)
    named = re.escape(f"{path.name} is {'missing' if harm == 'remove' else 'damaged'}") + ".*cas "

    assert re.search(named, said(run_page(workspace, "Overview", domain="none"), "warning"))
    assert re.search(named, said(run_page(workspace, "Ranking"), "warning"))
    text = report().text
    assert re.search(named, text) and str(workspace.path) not in text
    for command in ("rank", "backtest"):
        assert len(re.findall(f"Warning: .*{named}", cas(command, "planted", "--json").err)) == 1
    assert re.search(named, study._repr_html_())
    with pytest.warns(UserWarning, match=named) as caught:
        advice = study.advice()
    assert caught[0].filename == __file__
    assert advice["learner"] != best.id and re.search(named, advice["warnings"][-1])
    with pytest.warns(UserWarning, match=named):
        rows = study.ranking().set_index("learner")
    assert lost == "learner.json" or path.name in rows.loc[best.id, "warnings"][-1]
