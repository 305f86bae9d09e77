"""The summary's way through a browser: the tour, presentation mode and the report."""

from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

from playwright.sync_api import expect

from pages.parts.tour import STEPS
from tests.support.studies import HOSTILE, write_study

CLASSES = (*HOSTILE, "</script>{0}[[K]]")


def test_a_presentation_from_the_summary_to_the_report(served, visit, tmp_path):
    domains = (*HOSTILE[:2], '"><a href=x>')
    options = {"learners": 2, "widths": (64, 64), "pictures": True}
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
    for section in ("#Drift", "#Circuits"):
        page.locator(f"{section} select").select_option(index=1)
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
