import json
import re

import pytest
from PIL import Image

from cas_core.estimates.history import history_path, keep_history
from cas_core.report.advice import advice
from cas_core.study.reader import read_study
from pages.parts import activity
from pages.parts.tour import STEPS
from tests.support.apps import figure, follow, html_of, links, press, said
from tests.support.studies import NEW_DOMAIN, write_study

SMALL = NEW_DOMAIN | {"weights": False, "each": 20}


def test_every_link_keeps_the_model_and_the_domain(run_page, camera):
    found = advice(read_study(camera, "planted"), "sketch")
    app = run_page(camera, "Overview", domain="sketch")
    assert not (app.slider or app.select_slider)
    shown = links(app)
    leading = ["Why this model", "See every mistake", "Go to the repair", "Tour"]
    assert {(shown[x]["learner"], shown[x]["domain"]) for x in leading} == {
        (found["learner"], "sketch")
    }
    assert shown["See the mistakes on guitar"]["cls"] == found["failing"][0]
    assert "guitar" in said(follow(app, "Mistakes", "Mistakes"), "finding")


def test_next_steps_come_in_the_order_of_their_worth(run_page, workspace):
    write_study(workspace, **NEW_DOMAIN | {"learners": 1, "each": 20}, pictures=True)
    app = run_page(workspace, "Overview")
    steps = re.findall(r"^\d\. (\w+)", said(app, "say"), re.MULTILINE)
    assert steps == ["Label", "Try", "Build", "Collect"]
    assert "Collect training images of guitar" in said(app, "say")
    assert html_of(app).count("An image that the model gets wrong") >= 3
    assert "1. Try a repair" in said(run_page(workspace, "Overview", domain="sketch"), "say")


def test_the_history_has_each_assessment_and_the_last_change(run_page, workspace):
    write_study(workspace, **SMALL | {"learners": 1, "each": 40})
    study = read_study(workspace, "planted")
    assert "From one assessment" not in said(run_page(workspace, "Overview"))
    keep_history(study, "camera")
    path = history_path(study.folder, "camera")
    (earlier,) = (record := json.loads(path.read_bytes()))["snapshots"]
    now = earlier["accuracy"][0]
    earlier |= {"assessed": "2020-01-06T12:00:00Z", "accuracy": [0.99, 0.98, 1], "verdicts": {}}
    path.write_text(json.dumps(record))
    app = run_page(workspace, "Overview")
    lines = {x["name"]: x for x in figure(app, "history")["data"]}
    assert lines["Accuracy"]["y"] == pytest.approx([0.99, now])
    assert lines["Recall of guitar"]["showlegend"] and "Unknown images" in lines
    assert f"fallen by {100 * (0.99 - now):.0f} points. Newly failing: guitar" in said(app)


def test_a_stored_domain_named_none_leaves_the_sources_their_own_button(run_page, workspace):
    write_study(workspace, **SMALL | {"assessed": "none", "learners": 1})
    app = run_page(workspace, "Overview")
    assert said(app, "finding").startswith("On none, ")
    box = app.button_group(key="bound-new-domain")
    assert box.options == ["sketch", "none", "Sources only"]
    assert "on its source domains" in said(box.set_value("/").run(), "finding")
    assert said(follow(app, "Mistakes", "Mistakes"), "finding").startswith("On the sources")


def test_a_long_warning_is_shown_whole(run_page, camera, monkeypatch):
    warnings = [" ".join(["A long warning."] * 20), "Another."]
    monkeypatch.setattr("cas_core.report.summary.Summary.warnings", property(lambda _: warnings))
    app = run_page(camera, "Overview")
    assert said(app, "warning") == warnings[0] and warnings[1] in said(app, "say")


def test_a_refused_folder_is_a_message_in_the_form(run_page, workspace, tmp_path, asked_runs):
    write_study(workspace, **SMALL | {"learners": 1, "each": 4, "weights": True}, pictures=True)
    app = run_page(workspace, "Overview")

    def refusal(folder, name=""):
        app.text_input[0].set_value(str(folder))
        app.text_input[1].set_value(name)
        press(app, "Assess it")
        return said(app, "warning")

    assert refusal("") == "Name the folder of new images."
    folder = tmp_path / "photo"
    assert refusal(folder).count("There is no") == 1
    folder.mkdir()
    assert "is empty" in refusal(folder)
    (folder / "1.png").write_text("no image")
    assert "already has a domain 'photo'" in refusal(folder)
    assert "stands for no domain" in refusal(folder, "none")
    assert "image" in refusal(folder, "May")
    assert not asked_runs
    Image.new("RGB", (32, 32)).save(folder / "1.png")
    assert not refusal(folder, "May")
    assert [request.domain for request in asked_runs] == ["May"]


@pytest.mark.usefixtures("workers_in_process")
def test_the_page_turns_to_a_folder_once_it_is_assessed(run_page, workspace, tmp_path, monkeypatch):
    options = SMALL | {"learners": 1, "each": 4, "weights": True, "pictures": True}

    def assess(workspace, request):
        write_study(workspace, **options | {"assessed": request.domain})

    monkeypatch.setattr(activity, "start_run", assess)
    write_study(workspace, **options | {"assessed": None})
    (tmp_path / "camera").mkdir()
    Image.new("RGB", (32, 32)).save(tmp_path / "camera" / "first.png")
    app = run_page(workspace, "Overview", domain="sketch")
    app.text_input[0].set_value(str(tmp_path / "camera"))
    press(app, "Assess it")
    assert "camera" in said(app, "finding")


def test_presenting_shows_no_button_that_starts_a_run(run_page, workspace):
    write_study(workspace, "whole", **SMALL | {"weights": True, "learners": 1}, pictures=True)
    lacking = {"weights": True, "features": False, "each": 4, "waiting": 1}
    write_study(workspace, "lacking", **SMALL | lacking, pictures=True)
    starting = {"Assess it", "Measure it", "Resume", "Make the repaired model"}
    views = (("lacking", "Overview"), ("whole", "Repair"))
    for present, expected in ((0, starting), (1, set())):
        apps = [run_page(workspace, page, study=name, present=present) for name, page in views]
        assert {x.label for app in apps for x in app.button} & starting == expected


@pytest.mark.parametrize("sources", [("photo",), ("cartoon", "photo")])
def test_the_tour_follows_one_class_on_one_domain_to_the_repair(
    run_page, workspace, sources, monkeypatch
):
    options = {"domains": (*sources, "sketch"), "learners": len(sources)}
    write_study(workspace, **NEW_DOMAIN | options, pictures=True)
    monkeypatch.setattr("pages.parts.tour.can_draw", lambda _: False)  # no worker can load them
    monkeypatch.setattr("pages.parts.image_cards._wants_maps", lambda: False)
    app, label = run_page(workspace, "Overview"), "Tour"
    model = links(app)[label]["learner"]
    for number, page in enumerate(["Mistakes", "Drift", "Circuits", "Repair"], 1):
        assert [links(app)[label][x] for x in ("cls", "domain", "learner")] == [
            *("guitar", "camera", model)
        ]
        bar, *rest = said(follow(app, label, page), "(say|note|finding)").splitlines()
        assert bar.startswith(f"{number} of 4. {STEPS[page].title}.")
        assert "guitar" in bar and "camera" in bar and "CAS" not in bar
        assert "guitar" in " ".join(rest), page
        label = "Next"
    assert "tour" not in links(app)["To the summary"]
