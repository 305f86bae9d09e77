"""Contrast and names by axe-core, the keyboard, and colour blindness, in a real browser."""

import io
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image, ImageColor

from cas_core.display import theme
from pages.parts.links import page_files
from tests.support.browser import Visitor

pytestmark = pytest.mark.acceptance

VIEWS = [
    *((page, {}) for page in page_files() if page != "Overview"),
    ("", {}),
    ("", {"domain": "none", "target": "gone"}),  # with a warning, and an open popover
    ("Drift", {"tour": 1, "present": 1}),
    ("Runs", {"view": "New run"}),
]
_JUDGED = {"exclude": ["label[disabled]"]}  # WCAG asks no contrast of what is switched off
_FOCUSED = """() => {
  const focused = document.activeElement, style = getComputedStyle(focused);
  const marked = style.outlineStyle !== 'none' || style.boxShadow !== 'none';
  return [focused.href ?? '', focused.textContent, marked];
}"""


@pytest.fixture(scope="module")
def study(demo_workspace, served):
    shutil.copytree(
        demo_workspace.study("demo").path, served.study("demo").path, dirs_exist_ok=True
    )
    shutil.copy(demo_workspace.locations_path("demo"), served.locations_path("demo"))
    return "demo"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_no_violation(server, browser, study, scheme):
    from axe_playwright_python.sync_playwright import Axe

    user, found = Visitor(browser, scheme), []
    user.page.set_viewport_size({"width": 1280, "height": 1800})  # axe judges what is in sight
    for page, params in VIEWS:
        user.open(server.url(page, study=study, **params))
        if "target" in params:
            user.press("Your own folder")
        result = Axe().run(user.page, _JUDGED, {"resultTypes": ["violations"]}).response
        assert "color-contrast" in {rule["id"] for rule in result["passes"]}
        found += [
            f"{page}: {rule['id']}: {node['html']}: {node['failureSummary']}"
            for rule in result["violations"]
            for node in rule["nodes"]
        ]
    user.context.close()
    assert not found, "\n".join(found)


def test_the_keyboard_reaches_every_link_of_the_overview_and_shows_where_it_is(visit, study):
    user, stops = visit("", study=study), []
    links = user.page.get_by_test_id("stMain").get_by_role("link")
    wanted = set(links.evaluate_all("links => links.map(link => link.href)"))
    for _ in range(80):
        user.page.keyboard.press("Tab")
        stops.append(user.page.evaluate(_FOCUSED))
    assert len(wanted) > len(page_files()) and wanted <= {href for href, _, _ in stops}
    assert not [text for href, text, marked in stops if href and not marked]
    user.page.get_by_role("link", name="See every mistake").press("Enter")
    assert urlsplit(user.settle().page.url).path == "/Mistakes"


def test_stop_does_not_cover_the_navigation(server, browser, study):
    user = Visitor(browser)
    user.page.goto(server.url("Tune", study=study, k=7, kernel="transport"))
    # Stop comes before the navigation and its style, and soon goes, so both are measured at once.
    both = """() => {
        const parts = ['[data-testid="stStatusWidget"]', '.st-key-cas-navigation a']
            .map((selector) => document.querySelector(selector));
        return parts.every(Boolean) && parts.map((part) => part.getBoundingClientRect().toJSON());
    }"""
    stop, link = user.page.wait_for_function(both).json_value()
    user.context.close()
    assert stop["top"] > link["bottom"]


@pytest.mark.parametrize("deficiency", ["protanopia", "deuteranopia", "tritanopia"])
def test_colours_that_stand_without_a_shape_stay_apart(browser, deficiency):
    """Blue against the warm colours: right and wrong, or the two signs. Series have shapes too."""
    colours = (theme.BLUE, theme.ORANGE, theme.VERMILION)
    page = browser.new_page(viewport={"width": 40, "height": 10 * len(colours)})
    stripes = "".join(f'<div style="height:10px;background:{each}"></div>' for each in colours)
    page.set_content(f'<body style="margin:0">{stripes}')
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setEmulatedVisionDeficiency", {"type": deficiency})
    seen = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), float)[5::10, 20]
    page.close()
    assert seen[0].tolist() != list(ImageColor.getrgb(theme.BLUE))
    assert np.linalg.norm(seen[1:] - seen[0], axis=1).min() > 150  # black to white is 442
