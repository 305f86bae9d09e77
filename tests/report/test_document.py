import html
import re
import shutil

import pytest
from bs4 import BeautifulSoup

from cas_core import open_study
from tests.support.maps import answer_here
from tests.support.studies import NEW_DOMAIN, write_study

SMALL = {"classes": 4, "learners": 2, "widths": (64, 64)}


def written(cas, path, *arguments):
    assert cas("report", *arguments, "-o", path).status == 0
    return re.search("<main>(.*?)</main>", path.read_text(encoding="utf-8"), re.S)[1]


def words(body):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", body)).split())


def test_the_demo_with_and_without_images(cas, demo_workspace, tmp_path, monkeypatch):
    answer_here(monkeypatch)
    path, flags = tmp_path / "report.html", ("--k", 12, "--workspace", demo_workspace.path)
    body = written(cas, path, "demo", *flags)
    assert path.stat().st_size < 7e6
    opening, _, attention = body.partition('id="Attention"')
    assert opening.count('alt="An image from') == 8
    assert attention.count("data:image/jpeg") in (16, 24)  # with a row for any twin
    assert "K = 12" in words(body)
    for row in cas("rank", "demo", "--json", *flags).json:
        figures = f"{row['cas']:.3f} {row['rank']} {row['source_accuracy']:.1%}"
        assert figures in words(body)
    assert set(re.findall(r'href="#(\w+)"', body)) <= set(re.findall(r'id="(\w+)"', body))
    assert "data:image" not in written(cas, path, "demo", "--no-images", *flags)


def test_the_first_page_tells_the_tours_story_in_plain_words(cas, tmp_path, monkeypatch):
    answer_here(monkeypatch)
    assert cas("example", "digits-example").status == 0
    page = BeautifulSoup(written(cas, tmp_path / "report.html", "digits-example"), "html.parser")
    opening = page.select_one(".opening")
    assert [each.text for each in opening.select("h3")] == [
        "Accuracy on digit 3 in each domain",
        "Classes that fail",
        "Why it misses digit 3",
        "Where it looks",
        "What a repair gains",
        "What to do next",
    ]
    jargon = r"recall|margin|logit|circuit|channel|concept|layer|backbone|probe|interval|unit\b"
    assert not re.findall(jargon, opening.text, re.I)
    assert re.search(r"It takes digit 3 from 50% to .* digit 0 from 98% to", opening.text)
    study = open_study("digits-example")
    for row, shown in zip(
        study.ranking().query("ratio == 4 and objective != 'coral'").itertuples(),
        opening.select(".cas-maps header")[1:3],
        strict=True,
    ):
        answers = study.predictions(row.learner, "street").query("label == 'digit 3'")["predicted"]
        assert shown.text == f"{row.objective.upper()}{(answers == 'digit 3').mean():.0%} right"
        assert f"CAS {row.cas:.3f}" in page.find(id="Attention").text


@pytest.mark.acceptance
def test_the_opening_prints_as_one_page_however_much_it_warns(cas, workspace, tmp_path, browser):
    classes = [f"class {number}, which has a long name" for number in range(5)]
    write_study(workspace, **SMALL | {"classes": classes, "pictures": True})
    written(cas, path := tmp_path / "report.html", "planted")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(path.as_uri())
        assert page.locator("section h2").first.inner_text() == "The method"
        page.emulate_media(media="print")
        explained = page.locator(".terms dd").all_text_contents()
        used = page.locator(".cas-term").evaluate_all("all => all.map(x => x.dataset.tip)")
        assert sorted(explained) == sorted(set(used)) and page.locator(".terms").is_visible()
        page.emulate_media(media="null")
        page.evaluate("document.querySelectorAll('section').forEach(each => each.remove())")
        warnings = '<p class="notice warning">A warning.</p>' * 16
        page.locator(".opening").evaluate("(box, more) => box.innerHTML += more", warnings)
        for paper in ("A4", "Letter"):
            assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "The images were not at hand"),
        ({"waiting": 2}, "No model can be chosen. Not trained yet."),
        ({"silent": True}, "The circuits are empty"),
        ({"k_max": 16}, "K = 30 is beyond the 16 units"),
        ({"domains": ("photo", "sketch")}, "class 000 drifts most from photo to sketch"),
        ({"targets": [None]}, "How it does on a new domain has not been tested"),
        ({"classes": 30, "domains": "abc", "learners": 1}, "The 22 most notable of 30 classes"),
    ],
)
def test_what_is_missing_is_said_and_no_folder_is_named(cas, workspace, tmp_path, options, said):
    write_study(workspace, **SMALL | options)
    shutil.rmtree(workspace.path / "pictures", ignore_errors=True)
    body = written(cas, tmp_path / "report.html", "planted")
    assert said in words(body)
    assert str(tmp_path) not in body
    assert "<" not in words(body)  # no markup was escaped twice


def test_an_assessed_folder_is_never_called_held_out(cas, workspace, tmp_path):
    write_study(workspace, **NEW_DOMAIN | {"weights": False}, pictures=True)
    page = BeautifulSoup(written(cas, tmp_path / "report.html", "planted"), "html.parser")
    accuracy = open_study("planted").advice("camera")["accuracy"]
    assert page.h1.text.startswith("For camera") and f"{accuracy:.0%}" in page.h1.text
    for part in page.select(".opening, #Method, #Ranking, #Drift, #Circuits, #Attention"):
        assert not re.search("held.out", part.text, re.I), part.get("id")
    assert re.search(f"Estimated accuracy.*?{accuracy:.1%}", page.find(id="Ranking").text, re.S)
    assert "camera" not in page.find(id="Accuracy").text
    hints = " ".join(each["title"] for each in page.select("[title]"))
    assert re.search(r"Of \d+ images", hints) and not re.search(
        r"\d\.\d+ images", hints + page.text
    )
