"""The summary's way through a browser: the tour, presentation mode and the report."""

from itertools import combinations
from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from pages.parts.links import page_files
from pages.parts.tour import STEPS
from tests.support.studies import HOSTILE, NEW_DOMAIN, write_study

CLASSES = (*HOSTILE, "</script>{0}[[K]]")


def test_a_presentation_from_the_summary_to_the_report(served, visit, tmp_path):
    domains = (*HOSTILE[:2], '"><a href=x>')
    options = {"learners": 2, "widths": (64, 64), "pictures": True, "each": 40}
    write_study(
        served, "shown", classes=CLASSES, domains=domains, targets=[domains[0], None], **options
    )
    user = visit("", study="shown", domain=domains[0])
    verdict = user.finding
    assert verdict.startswith("For <img src=x>, take ")
    user.press("Export")
    report = tmp_path / "report.html"
    report.write_bytes(user.download(user.page.get_by_role("button", name="Download the report")))
    tables = [user.download(user.page.get_by_role("button", name=x)) for x in ("CSV", "LaTeX")]
    assert tables[0].decode("utf-8-sig").startswith("model,<img src=x> mean,")
    assert rb"Seeds & \textless{}img src=x\textgreater{} \\" in tables[1]
    user.page.keyboard.press("Escape")

    user.follow("Present").follow("Tour")
    pages = [page for page in STEPS if page != "Attention"]  # these models have no weights
    for number, page in enumerate(pages, 1):
        assert urlsplit(user.page.url).path == f"/{page}"
        assert f"{number} of 4. {STEPS[page].title}." in user.text
        expect(user.page.get_by_test_id("stSidebar")).to_be_hidden()
        expect(user.page.get_by_role("link", name="Tune")).to_have_count(0)
        user.follow("Next" if number < len(pages) else "To the summary")
    assert user.finding == verdict
    user.follow("Stop presenting")
    assert not {"tour", "present"} & set(dict(parse_qsl(urlsplit(user.page.url).query)))
    expect(user.page.get_by_test_id("stSidebar")).to_be_visible()

    page, complaints = user.page, []
    page.goto("about:blank")
    page.on("console", lambda message: complaints.append(message.text))
    user.requests.clear()
    user.context.set_offline(True)
    page.goto(report.as_uri())
    assert page.locator("h1").inner_text() == verdict
    page.locator("#Drift select").select_option(index=1)
    heatmap = page.locator("#Drift .plot:visible").first
    assert set(heatmap.locator(".ytick").all_text_contents()) == set(CLASSES)
    heatmap.hover()
    expect(heatmap.locator(".hovertext")).to_contain_text("similarity")
    expect(page.locator("#Circuits .stage:visible canvas")).to_be_visible()
    assert not page.locator("img[src=x], a[href=x]").count()
    assert [user.download(page.get_by_role("link", name=x)) for x in ("CSV", "LaTeX")] == tables
    drawing = user.download(heatmap.get_by_role("button", name="Download as SVG"))
    assert set(CLASSES) <= set(ElementTree.fromstring(drawing).itertext())
    assert {url for url in user.requests if not url.startswith(("data:", "blob:"))} == {
        report.as_uri()
    }
    assert not (user.errors or complaints)


_CUT_OFF = """() => [...document.querySelectorAll(
  '.cas-notice, .cas-failure p *, .cas-domains figcaption *, .cas-cards .answer *')]
  .filter(x => x.checkVisibility() && x.scrollWidth > x.clientWidth + 1 && x.clientWidth)
  .map(x => x.textContent)"""
_NAVIGATION = """() => [...document.querySelectorAll(
  '.st-key-cas-navigation a, [data-testid=stExpandSidebarButton], [data-testid=stMainMenu]')]
  .filter(x => x.checkVisibility()).map(x => x.getBoundingClientRect().toJSON())"""


@pytest.mark.acceptance
def test_nothing_is_cut_off_or_overlaps_in_a_narrow_window(served, visit):
    classes = [f"class {number} with a rather long name" for number in range(5)]
    options = {"classes": classes, "learners": 3, "waiting": 1, "weights": False}
    write_study(served, "narrow", **NEW_DOMAIN | options, pictures=True)
    user = visit("", study="narrow", k="many")
    assert user.page.locator(".cas-notice").count() > 1 and classes[3] in user.finding
    for width in (1280, 1024, 390):
        user.page.set_viewport_size({"width": width, "height": 720})
        assert user.settle().page.evaluate(_CUT_OFF) == [], width
    boxes = user.page.evaluate(_NAVIGATION)
    assert len(boxes) > len(page_files())
    assert all(box["left"] >= 0 and box["right"] <= 390 for box in boxes)
    for a, b in combinations(boxes, 2):
        across = min(a["right"], b["right"]) - max(a["left"], b["left"])
        down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert min(across, down) <= 1, (a, b)
