"""What only a real browser shows. Every step also fails on a traceback or a foreign request."""

import csv
import io
import shutil
from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect

from cas_core.circuits.comparison import Side, compare
from cas_core.circuits.drift import Drift
from cas_core.circuits.similarity import source_alignment
from cas_core.settings.measurements import Setting
from cas_core.study.reader import read_study
from pages.parts.links import page_files
from tests.support.browser import Visitor, serving
from tests.support.studies import HOSTILE, write_study


def params_of(visitor):
    return dict(parse_qsl(urlsplit(visitor.page.url).query))


def check_the_way_to_lost_units(demo_workspace, served, visit):
    """Go from the class that drifts most to its circuits. Return the visitor and the lost units."""
    shutil.copytree(
        demo_workspace.study("demo").path, served.study("demo").path, dirs_exist_ok=True
    )
    shutil.copy(demo_workspace.locations_path("demo"), served.locations_path("demo"))
    # At r = 16 a circuit holds its whole site, and so has no unit to lose.
    learner = read_study(served, "demo").learner("convnet-erm-r4")
    user = visit("Drift", study="demo", learner=learner.id, domain="none")
    drift = Drift(learner, Setting())
    worst = int(np.argmax(np.where(drift.found.drifting, drift.drift, 0)))
    name = learner.classes[worst]
    assert user.finding.startswith(f"{name} drifts ")

    user.click_point("similarity", 1, 0)
    assert (params_of(user)["cls"], params_of(user)["other"]) == learner.classes[:2]
    expect(user.page.locator(".st-key-chart-similarity [data-framed]")).to_be_visible()
    user.click_point("similarity", worst, worst).follow("See the units it loses")
    sides = (Side(params_of(user)[f"shown_{end}"], name) for end in ("first", "second"))
    graph = compare(learner, *sides, Setting())
    lost = [unit for unit, status in graph.nodes(data="status") if status == "lost"]
    gained = sum(status == "gained" for _, status in graph.nodes(data="status"))
    assert name in user.finding
    before = f"loses {len(lost)} of its {len(graph) - gained} units"
    assert before in user.text
    return user, lost, before


def test_from_the_class_that_drifts_most_to_the_units_it_loses(demo_workspace, served, visit):
    check_the_way_to_lost_units(demo_workspace, served, visit)


@pytest.mark.acceptance
def test_a_knock_out_survives_a_link_on_a_cold_server(demo_workspace, served, visit):
    user, lost, before = check_the_way_to_lost_units(demo_workspace, served, visit)
    user.page.locator(".st-key-bound-unit input").click()
    user.page.get_by_role("option").first.click()
    user.settle().press("Knock out")
    assert params_of(user)["off"] in lost
    outcome = user.page.get_by_text("Knocked out:").inner_text()

    user.nudge("k")
    expect(user.page.get_by_text(before)).to_have_count(0)
    assert params_of(user.settle())["k"] == "29"

    with serving(served) as cold:
        link = urlsplit(user.page.url)
        friend = visit(f"{cold.address}{link.path}?{link.query}")
        assert friend.finding == user.finding
        assert friend.page.get_by_text("Knocked out:").inner_text() == outcome
        assert friend.sidebar == user.sidebar
        assert {c.laddr.ip for c in cold.process.net_connections()} == {"127.0.0.1"}


@pytest.mark.acceptance
def test_names_appear_as_typed_and_stay_text_in_downloads(served, visit):
    domains = (*HOSTILE[:3], ":smile: -> www.a.io")
    write_study(served, "hostile", classes=HOSTILE, domains=domains, learners=2, drift={2: 0.8})
    user = visit("Drift", study="hostile", first=HOSTILE[0], second=HOSTILE[1])
    assert user.finding.startswith("=1+1 drifts most")
    assert "from <img src=x> to ![a](b)" in user.finding
    assert set(user.plot("similarity").locator(".ytick").all_text_contents()) == set(HOSTILE)
    user.click_point("similarity", 0, 1)
    assert [params_of(user)[name] for name in ("other", "cls")] == sorted(HOSTILE)[:2]

    image, drawing = (
        user.download(user.plot("similarity").get_by_role("button", name=f"Download as {form}"))
        for form in ("PNG", "SVG")
    )
    assert image.startswith(b"\x89PNG")
    assert set(HOSTILE) <= set(ElementTree.fromstring(drawing).itertext())
    saved = user.download(user.page.locator(".st-key-csv-classes button")).decode("utf-8-sig")
    names = {row["class"] for row in csv.DictReader(io.StringIO(saved))}
    assert names == set(HOSTILE) - {"=1+1"} | {"'=1+1"}
    expect(user.page.get_by_label("Download as CSV")).to_be_hidden()

    for page in page_files():
        user.follow(page)
        assert not user.page.locator("img[src=x], img[src=b], a[href*='a.io']").count()
        assert "😄" not in user.text
    assert params_of(user)["cls"] == "<img src=x>"
    assert not [url for url in user.requests if url.endswith(("/x", "/b"))]


@pytest.mark.acceptance
def test_five_browsers_do_not_disturb_each_other(served, server, browser):
    learner = read_study(served, "planted").pools[0].learners[0]
    users = {k: Visitor(browser) for k in (6, 12, 18, 24, 30)}
    for k, user in users.items():
        user.open(server.url("Ranking", study="planted", k=k))
    for user in users.values():
        user.page.locator(".st-key-bound-k").get_by_role("slider").press("ArrowLeft")
    for k, user in users.items():
        cas = source_alignment(learner, Setting(k=k - 1)).cas
        expect(user.plot("ranking").first).to_contain_text(f"{cas:.3f}")
        assert params_of(user.settle())["k"] == str(k - 1)
        expect(user.plot("ranking")).to_have_count(1)
        user.context.close()


@pytest.mark.acceptance
def test_a_half_finished_study_fills_in_by_itself(served, visit):
    shape = {"classes": 3, "learners": 2, "widths": (32, 32)}
    write_study(served, "growing", **shape, waiting=1)
    user = visit("Ranking", study="growing")
    assert "unfinished" in user.text
    write_study(served, "growing", **shape)
    expect(user.plot("ranking").locator(".ytick")).to_have_count(2)
    expect(user.page.get_by_text("unfinished")).to_be_hidden()
