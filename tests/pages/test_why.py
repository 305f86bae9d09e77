"""The head of the Circuits page, and the overview's way to it."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest

from cas_core.circuits.explanation import explanation, worst_class
from cas_core.study.reader import read_study
from tests.support.apps import figure, said
from tests.support.browser import expect
from tests.support.studies import HOSTILE, NEW_DOMAIN, write_study

SMALL = NEW_DOMAIN | {"learners": 1, "weights": False}


def test_from_the_overview_to_a_unit_and_its_name(served, visit):
    write_study(served, "why", **SMALL | {"classes": HOSTILE, "each": 20}, pictures=True)
    user = visit("", study="why", domain="sketch")
    page = user.page
    assert page.locator(".cas-glimpse .cas-crop img").count() >= 3
    count, share = re.findall(r"\d+%?", page.locator(".cas-glimpse .cas-aside").inner_text())[:2]
    sentence = user.follow("See the units and the restore test").finding
    told = {"0%": "none", "100%": "all"}.get(share, share)
    assert re.search(f"[Rr]estoring {count} of .* brings back (only )?{told} of", sentence)
    assert "a diagnosis, not a repair" in user.text and "False positives" in user.text

    page.locator(".st-key-cas-suspect-0").click()
    expect(page.locator(".cas-crop-sheet > div")).to_have_count(2 * 4)
    assert "Automatic caption" in user.settle().text and "it supports" in user.text
    name = "<img src=x> __fur__"
    page.get_by_placeholder("Give it a name").fill(name)
    page.keyboard.press("Enter")
    expect(page.locator(".st-key-cas-suspect-0 .caption")).to_have_text(name)
    assert "Automatic caption" not in user.settle().text
    assert not page.locator("img[src='x'], img[src='b']").count()
    unit = dict(parse_qsl(urlsplit(page.url).query))["why"]
    assert list(read_study(served, "why").unit_names.values()) == [{unit: name}]


def test_it_opens_on_the_class_that_falls_most_and_steps_aside(workspace, run_page):
    write_study(workspace, **SMALL)
    study = read_study(workspace, "planted")
    question = study, study.learners[0], "camera"
    found = explanation(*question, worst_class(*question))
    app = run_page(workspace, "Circuits", listed=True)
    assert said(app, "finding").startswith(f"On camera, {found.name} falls from")
    assert "It is estimated" in said(app)
    assert [line["name"] for line in figure(app, "restore-test")["data"]] == [
        "Recall: these units",
        "Recall: random units",
        "False positives",
    ]
    app = run_page(workspace, "Circuits", first="cartoon", second="photo")
    assert "falls" not in said(app, "finding")


@pytest.mark.parametrize(
    ("changes", "link", "expected"),
    [
        ({"features": False, "weights": True}, {}, "the study needs features"),
        ({}, {"k": 200, "domain": "sketch"}, "On sketch"),
    ],
)
def test_either_part_of_the_page_stands_without_the_other(
    workspace, run_page, changes, link, expected
):
    write_study(workspace, **SMALL | changes | {"widths": (256, 256)})
    app = run_page(workspace, "Circuits", **link)
    assert expected in said(app) and len(said(app, "finding").splitlines()) == 1
