"""Pages, report, commands and Python give one answer, and each says when damage has moved it."""

import re
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import cas_core
from cas_core.study.pools import learner_labels
from cas_core.study.reader import read_study
from pages.parts.links import page_files
from tests.support.apps import html_of, links, said, table
from tests.support.harm import HARMS
from tests.support.studies import NEW_DOMAIN, write_study

SMALL = {"classes": ("cat", "dog", "eel"), "domains": "abc", "widths": (64, 64), "each": 60}


@pytest.fixture
def report(cas, tmp_path):
    def text(*flags):
        outcome = cas("report", "planted", "--no-images", "-o", tmp_path / "report.html", *flags)
        assert outcome.status == 0, outcome.err
        return BeautifulSoup((tmp_path / "report.html").read_bytes(), "html.parser").main

    return text


@pytest.mark.parametrize("domain", ["camera", "sketch", "none"])
def test_every_page_has_one_model_one_accuracy_and_one_star(run_page, workspace, report, domain):
    write_study(workspace, **NEW_DOMAIN | {"learners": 3, "each": 20})
    found = cas_core.open_study("planted").advice(domain)
    label = learner_labels(read_study(workspace, "planted").learners)[found["learner"]]
    accuracy = f"{found['accuracy']:.0%}"
    pages = {x: run_page(workspace, x, domain=domain) for x in ("Overview", "Mistakes", "Ranking")}

    assert re.search(f"★\xa0{label}.* {accuracy} accurate", said(pages["Overview"], "finding"))
    assert f"★ {label}<" in html_of(pages["Overview"]).replace("\n", "<")
    assert report("--domain", domain).h1.text == said(pages["Overview"], "finding")
    assert f"Accuracy {accuracy}" in said(pages["Mistakes"], "note")
    assert re.search(f"is {label}, .* {accuracy} accurate", said(pages["Ranking"], "finding"))
    rows = table(pages["Ranking"], "ranking")
    assert rows.loc[rows["take"] == "★", "label"].tolist() == [label] == [rows["label"].iloc[0]]
    assert rows.iloc[0, 2] == pytest.approx(100 * found["accuracy"])
    if domain != "none":
        pages["Repair"] = run_page(workspace, "Repair", domain=domain)
        assert f"{label} is {accuracy} accurate" in said(pages["Repair"], "note")
    del pages["Overview"]
    assert {x.selectbox(key="bound-learner").value for x in pages.values()} == {found["learner"]}


def test_where_the_references_cannot_judge_no_page_gives_a_figure(run_page, workspace, report):
    write_study(workspace, **NEW_DOMAIN | {"each": 20}, references=30, pictures=True)
    pages = {
        x: run_page(workspace, x, maps=0) for x in ("Overview", "Mistakes", "Repair", "Ranking")
    }
    for name in ("Overview", "Mistakes", "Ranking"):
        assert "cannot tell" in said(pages[name], "finding"), name
    for name, app in pages.items():
        assert "%" not in said(app, "(finding|say|note)"), name
    assert "1. Label 30 images" in said(pages["Overview"]) and "2. " not in said(pages["Overview"])
    assert "cas-failure" not in html_of(pages["Overview"])
    assert said(pages["Repair"], "finding").startswith("No repair")
    assert [x.label for x in pages["Repair"].button if "Keep" not in x.label] == ["Label 30 images"]
    assert "cannot tell" in report().h1.text


def test_an_absent_class_is_in_no_headline_and_no_picture(run_page, workspace, report):
    """Guitar is the class that these models get wrong, wherever there is any."""
    options = {"learners": 1, "weights": False, "not_in_assessed": ["guitar"]}
    write_study(workspace, **NEW_DOMAIN | options, pictures=True)
    assert "guitar" in said(run_page(workspace, "Overview", domain="sketch"), "finding")
    pages = {x: run_page(workspace, x) for x in ("Overview", "Mistakes", "Drift", "Circuits")}
    for name, app in pages.items():
        assert not re.search(r"(?<!for )(?<!rival is )guitar", said(app, "(finding|heading)")), name
    assert "Absent: guitar" in said(pages["Overview"])
    assert not re.search(r'alt="[^",]*guitar', html_of(pages["Overview"]))
    assert "Likely guitar" not in html_of(run_page(workspace, "Mistakes", show="all"))
    assert table(pages["Mistakes"], "classes").set_index("class")["verdict"]["guitar"] == "absent"
    assert "guitar" not in " ".join(x.text for x in report().select("h1, h3, #Circuits option"))


@pytest.mark.parametrize("options", [{"learners": 1}, {"domains": ("photo", "sketch")}])
def test_one_model_or_one_source_has_no_ranking_cas_star_or_r(run_page, workspace, report, options):
    write_study(workspace, **NEW_DOMAIN | {"each": 8, "weights": False} | options, pictures=True)
    ranked = re.compile(r"\bCAS\b(?! dashboard)|★|\br = |\branks?\b")
    for page in page_files().keys() - {"Runs"}:
        app = run_page(workspace, page, k=8)
        titles = [x.proto.columns + x.value.to_csv() for x in app.dataframe]
        charts = [x.proto.json for x in app.get("bidi_component") if "chart-" in x.proto.id]
        text = BeautifulSoup(html_of(app), "html.parser").text
        assert not ranked.findall(" ".join([text, *titles, *charts])), page
        assert "bound-r" not in [x.key for x in app.select_slider], page
        assert "Ranking" not in links(app), page
    written = report()
    written.find(class_="terms").decompose()
    assert not ranked.findall(written.text)


def test_every_surface_takes_one_model_and_sees_one_drift(cas, workspace, run_page, report):
    write_study(workspace, **SMALL, targets=[None], ratios=(16,))
    study = cas_core.open_study("planted")
    model = study.advice()["learner"]
    label = learner_labels(read_study(workspace, "planted").learners)[model]
    page = report()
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
    [("predictions", "remove"), ("predictions", "cut_off"), ("learner.json", "cut_off")],
)
def test_every_surface_names_the_file_that_moved_the_advice(
    cas, workspace, run_page, report, lost, harm
):
    write_study(workspace, **SMALL, learners=2)
    study = cas_core.open_study("planted")
    best = read_study(workspace, "planted").learner(study.advice()["learner"])
    path = Path(best.find(lost, "a").path) if lost == "predictions" else best.folder.path / lost
    HARMS[harm](path)
    named = f"A file is {'missing' if harm == 'remove' else 'damaged'}: the .* of .*cas "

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
    assert lost == "learner.json" or re.search("missing|damaged", rows.loc[best.id, "warnings"][-1])
