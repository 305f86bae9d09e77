from urllib.parse import parse_qsl, urlsplit

import pytest
from PIL import Image

from cas_core.report.advice import advice
from cas_core.study.reader import read_study
from pages.parts import activity
from tests.support.apps import press, said, table
from tests.support.browser import expect
from tests.support.studies import NEW_DOMAIN, write_study

SMALL = {"classes": 5, "domains": "abc", "learners": 2, "widths": (64, 64), "pictures": True}


def test_only_the_sources_view_offers_the_folds_that_are_missing(run_page, workspace, monkeypatch):
    started = []
    monkeypatch.setattr(activity, "start_run", lambda _, request: started.append(request.command()))
    write_study(workspace, **SMALL, weights=True)
    app = run_page(workspace, "Overview")
    assert said(app, "finding").startswith("For c, take")
    assert [button.label for button in app.button] == ["Measure what is missing"]
    assert not (app.slider or app.select_slider)
    app = run_page(workspace, "Overview", domain="none")
    assert said(app, "finding").startswith("The best so far is")
    for label in ("Train on all domains", "Hold each one out"):
        press(app, label)
    assert started == [
        "cas extend planted --target none",
        "cas extend planted --target a --target b",
    ]


def test_the_ranking_stars_the_model_that_the_overview_takes(run_page, workspace):
    write_study(workspace, **SMALL | {"learners": 4}, targets=["b", "c", None], each=40)
    study = read_study(workspace, "planted")
    for domain in ("b", "c", "none"):
        label = study.learner(advice(study, domain)["learner"]).spec.objective.upper()
        assert f"★\xa0{label}" in said(run_page(workspace, "Overview", domain=domain), "finding")
        rows = table(run_page(workspace, "Ranking", domain=domain), "ranking")
        assert rows.loc[rows["advice"] == "★", "label"].tolist() == [label]


def test_the_page_turns_to_a_folder_once_it_is_assessed(run_page, workspace, tmp_path, monkeypatch):
    def assess(workspace, request):
        write_study(workspace, **SMALL, features=True, assessed=request.domain)

    monkeypatch.setattr(activity, "start_run", assess)
    write_study(workspace, **SMALL, features=True)
    (tmp_path / "camera").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "camera" / "first.png")
    app = run_page(workspace, "Overview", domain="c")
    app.text_input[0].set_value(str(tmp_path / "camera")).run()
    press(app, "Assess it")
    assert "camera" in said(app, "finding")


def test_from_a_domain_to_the_mistakes_on_its_worst_class(served, visit):
    write_study(served, "story", **SMALL, targets=["b", "c"], features=True, each=40)
    user = visit("", study="story", domain="b")
    assert user.finding.startswith("For b, take")
    user.page.locator(".st-key-bound-new-domain").get_by_text("c", exact=True).click()
    assert user.settle().finding.startswith("For c, take")
    found = advice(read_study(served, "story"), "c")
    user.page.locator(".st-key-cas-linked-failure-0").click()
    link = urlsplit(user.settle().page.url)
    params = dict(parse_qsl(link.query))
    assert link.path == "/Mistakes"
    assert (params["domain"], params["learner"]) == ("c", found["learner"])
    assert params["cls"] == found["failing"][0]


def test_the_whole_story_fits_the_first_screen_in_few_words(served, visit):
    classes = ("dog", "elephant", "giraffe", "guitar", "horse")
    options = NEW_DOMAIN | {"classes": classes, "learners": 2, "each": 20, "pictures": True}
    write_study(served, "short", **options)
    user = visit("", study="short", domain="sketch")
    for part in (".cas-domains img", ".cas-failure img", ".cas-glimpse img", ".cas-repair .gain"):
        expect(user.page.locator(f"{part}:visible").last).to_be_in_viewport(ratio=1)
    assert 80 < len(user.words_in_sight) <= 130
    links = user.page.locator("[class*=st-key-cas-leading] a").evaluate_all(
        "links => links.map(link => link.href)"
    )
    pages = [urlsplit(link).path[1:] for link in links]
    assert pages == ["Ranking", "Evidence", "Data", "Mistakes", "Circuits", "Repair"]
    taken = advice(read_study(served, "short"), "sketch")["learner"]
    assert {dict(parse_qsl(urlsplit(link).query))["learner"] for link in links} == {taken}
    user.press("Your own folder").follow("start a study on your own classes")
    assert user.finding.startswith("Train a pool of models on your images")


@pytest.mark.parametrize(
    ("options", "first", "steps"),
    [
        ({"weights": True}, "Data", 5),
        ({"pictures": False}, "Drift", 3),
        ({"domains": "ab"}, "Data", 3),
    ],
)
def test_the_tour_leaves_out_what_would_be_empty(run_page, workspace, options, first, steps):
    write_study(workspace, **SMALL | options)
    assert f"1 of {steps}. " in said(run_page(workspace, first, tour=1))
