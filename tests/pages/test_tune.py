import re

import numpy as np
import pytest

from cas_core.circuits.faithfulness import adapter_faithfulness
from cas_core.circuits.similarity import mean_matrix, source_alignment
from cas_core.settings.measurements import Setting
from cas_core.study.reader import read_study
from tests.support.apps import figure, said
from tests.support.browser import expect
from tests.support.maps import answer_here
from tests.support.studies import write_study

SMALL = {"classes": 3, "learners": 3, "widths": (23, 29, 31), "k_max": 20}


def button(app, label):
    return next(each for each in app.button if each.label.startswith(label))


@pytest.mark.acceptance
def test_heatmap_circuit_and_ranking_follow_the_sliders(served, visit):
    write_study(served, "tuned", ratios=(16,), **SMALL)
    pool = read_study(served, "tuned").pools[0]
    learner = next(each for each in pool.learners if each.spec.objective == "erm")
    visitor = visit("Tune", study="tuned", learner=learner.id, k=8, view="Along K", domain="none")

    def shows(setting):
        expect(visitor.page.locator("code")).to_contain_text(f"--k {setting.k} ")
        visitor.settle()
        cell = visitor.plot("similarity").evaluate("plot => plot.calcdata[0][0].z[1][1]")
        assert cell == pytest.approx(mean_matrix(learner, setting)[1, 1], abs=1e-3)
        bars = visitor.plot("ranking").evaluate("plot => plot.data[0].x")
        scores = sorted(
            (source_alignment(each, setting).cas for each in pool.learners), reverse=True
        )
        assert bars == pytest.approx(scores)
        summary = visitor.page.locator(".circuit .stage").get_attribute("aria-label")
        assert sum(map(int, re.findall(r"(\d+) (?:lost|shared|flipped)", summary))) == 3 * setting.k

    figure = visitor.page.locator(".circuit").bounding_box()
    assert figure["y"] + figure["height"] <= 720
    visitor.drag("k", 9)
    expect(visitor.page.locator("[data-preview='K = 9']")).to_be_visible()
    cells = visitor.plot("similarity").evaluate("plot => plot.calcdata[0][0].z")
    assert mean_matrix(learner, Setting(k=9)) == pytest.approx(np.array(cells), abs=1e-4)
    assert "k=8" in visitor.page.url
    visitor.page.mouse.up()
    shows(Setting(k=9))
    assert "k=9" in visitor.page.url and not visitor.page.locator("[data-preview]").count()
    visitor.click_point("curves", 5, source_alignment(learner, Setting(k=5)).cas)
    shows(Setting(k=5))


def test_taking_the_suggestion_and_saving_it(workspace, run_page):
    write_study(workspace, **SMALL, features=True)
    app = run_page(workspace, "Tune", k=9, epsilon=0.05)
    k = int(re.search(r"Suggested setting\nK = (\d+)", said(app))[1])
    assert said(app, "finding").startswith("In sketch, the smallest faithful circuit has")
    lines = [trace["name"] for trace in figure(app, "faithfulness")["data"]]
    assert lines == ["channels in the sources", "channels in sketch"]
    button(app, "Use this K").click().run()
    button(app, "Save as default").click().run()
    assert read_study(workspace, "planted").default_setting == Setting(k=k, epsilon=0.05)


def test_the_adapters_curve_reaches_the_whole_model(demo_workspace, run_page, monkeypatch):
    answer_here(monkeypatch)
    study = read_study(demo_workspace, "demo")
    learner = study.learner("convnet-erm-r4")
    curve = adapter_faithfulness(study, learner, Setting())
    assert curve.index[0] == 0 and curve.iloc[0] < curve.iloc[-1] == 1
    app = run_page(demo_workspace, "Tune", learner=learner.id, adapters=True)
    assert figure(app, "faithfulness")["data"][-1]["name"] == "adapter units in the sources"


def test_a_slow_kernel_states_its_cost_and_waits(workspace, run_page, monkeypatch):
    write_study(workspace, **SMALL)
    monkeypatch.setattr("pages.parts.tune.KERNELS", ["treelet", "random_walk"])
    monkeypatch.setattr("cas_core.circuits.kernels.random_walk.estimated_seconds", lambda *_: 100)
    app = run_page(workspace, "Tune", k=4, view="Kernels")
    assert list(app.dataframe[0].value["label"]) == ["Treelet"]
    button(app, "Add the Random walk kernel (about 5 minutes)").click().run()
    assert set(app.dataframe[0].value["label"]) == {"Treelet", "Random walk"}


@pytest.mark.parametrize(
    ("study", "link", "expected"),
    [
        ({}, {"k": 4, "epsilon": 0, "view": "Along ε"}, "ε = 0."),
        ({}, {"k": 4, "r": 2, "view": "Along r"}, "not been trained at r = 2"),
        ({}, {"k": 21}, "beyond the 20 units"),
        ({"images": 4, "waiting": 1}, {"k": 4, "view": "Along K"}, "no class has 8 images"),
        ({"images": 0}, {"k": 4}, "at least two classes with images"),
    ],
)
def test_states(workspace, run_page, study, link, expected):
    write_study(workspace, **SMALL | study)
    assert expected in said(run_page(workspace, "Tune", **link))
