import json
import re

import networkx as nx
import pytest

from cas_core.study.reader import read_study
from tests.support.browser import Visitor, expect, serving
from tests.support.studies import HOSTILE, write_study

SMALL = {"learners": 1, "widths": (23, 29, 31)}


def view(visitor, expression):
    """Evaluate JavaScript on the graph's `view`."""
    graph = visitor.page.locator(".circuit")
    return graph.evaluate(f"root => {{ const {{view}} = root.parentNode; return {expression}; }}")


def click_unit(visitor, unit):
    position = view(visitor, f"view.network.canvasToDOM(view.frame.places['{unit}'])")
    visitor.page.locator(".circuit canvas").click(position=position)
    expect(visitor.page).to_have_url(re.compile("unit="))
    return visitor.settle()


def text_of(app):
    return re.sub("<[^>]+>", "", " ".join(each.proto.body for each in app.get("html")))


def test_from_the_class_that_drifts_most_to_a_knock_out_and_a_link(demo_workspace, browser):
    with serving(demo_workspace) as server:
        visitor = Visitor(browser).open(server.url("Drift", study="demo"))
        drifting = re.search(r"digit \d", visitor.finding)[0]
        visitor.follow("Circuits")
        lost = int(re.search(rf"{drifting} loses (\d+) of", visitor.finding)[1])
        band = view(visitor, "view.scene.bands[0]")
        units = [unit for column in band["columns"] for unit in column]
        assert (band["status"], len(units)) == ("lost", lost)

        assert "Lost: in the circuit of" in click_unit(visitor, units[0]).text
        expect(visitor.page.locator(".cas-pictures img").first).to_be_visible()
        visitor.press("Knock out")
        outcome = visitor.page.locator(".cas-notice", has_text=f"Knocked out: {units[0]}")
        expect(outcome).to_contain_text(re.compile(r"digit \d.* moves most"))
        expect(visitor.plot("knock-out")).to_be_visible()

        visitor.nudge("k")
        assert "of its 87 units" in visitor.finding
        visitor.page.get_by_text("Sufficiency", exact=True).click()
        expect(visitor.plot("sufficiency")).to_be_visible()
        other = Visitor(browser).open(visitor.settle().page.url)
        assert other.text == visitor.text
        assert view(other, "view.scene") == view(visitor, "view.scene")
        for each in (visitor, other):
            each.context.close()


def test_names_stay_text_in_the_page_and_its_exports_and_the_zoom_survives(served, visit, tmp_path):
    name = "</script><img src=x> ![a](b) __init__ 猫"
    write_study(served, "circuit-names", classes=HOSTILE, domains=HOSTILE[:3], heads=3, **SMALL)
    visitor = visit("Circuits", study="circuit-names", cls=HOSTILE[0], k=5)
    page = visitor.page
    assert all(text in visitor.finding for text in HOSTILE[:2])
    unit = view(visitor, "view.scene.bands[0].columns[1][0] ?? view.scene.edges[0].to")
    click_unit(visitor, unit)
    page.get_by_title("Zoom in").click()
    page.get_by_placeholder("Give it a name").fill(name)
    page.keyboard.press("Enter")
    expect(page.get_by_text(f"The images that excite {name} most")).to_be_visible()
    visitor.press("Pin")
    assert view(visitor, f"view.scene.nodes['{unit}'].pinned")
    assert view(visitor, "view.network.getScale()") == pytest.approx(1.4)
    assert list(read_study(served, "circuit-names").unit_names.values()) == [{unit: name}]
    assert not page.locator("img[src='x'], img[src='b']").count()

    graphml, plain, html, image = (
        visitor.download(page.locator("button", has_text=label))
        for label in ("GraphML", "JSON", "HTML", "PNG")
    )
    assert nx.parse_graphml(graphml.decode()).nodes[unit]["name"] == name
    assert json.loads(plain)["graph"]["first_class"] == HOSTILE[0]
    assert image.startswith(b"\x89PNG")
    scene = view(visitor, "view.scene")
    (tmp_path / "circuit.html").write_bytes(html)
    page.goto("about:blank")
    visitor.requests.clear()
    page.goto((tmp_path / "circuit.html").as_uri())
    assert page.evaluate("view.scene") == scene and HOSTILE[0] in page.inner_text("h1")
    page.get_by_role("button", name=scene["sides"][1]).click()
    assert page.evaluate("view.edges.length") == sum(bool(e["values"][1]) for e in scene["edges"])
    assert (len(visitor.requests), visitor.errors) == (1, [])


@pytest.mark.parametrize(
    ("study", "link", "expected"),
    [
        ({}, {"unit": "<b>/9", "pins": "block0/neuron/1,x"}, "has no unit &lt;b&gt;/9"),
        ({}, {"epsilon": 5, "unit": "block0/neuron/1"}, "There is no path"),
        ({}, {"cls": "dog", "other": "horse", "within": True}, "The circuit of dog shares"),
        ({}, {"first": "art", "second": "sketch"}, "sketch is held out"),
        ({}, {"unit": "block1/neuron/2", "isolate": True}, "The images are not where they were"),
        ({}, {"off": "block1/neuron/2"}, "no longer at"),
        ({"images": 0}, {}, "The circuits are empty"),
        ({"waiting": 1}, {}, "Not trained yet"),
        ({"k_max": 8}, {"k": 9}, "beyond the 8 units"),
    ],
)
def test_states(workspace, run_page, study, link, expected):
    write_study(workspace, **SMALL, **study)
    assert expected in text_of(run_page(workspace, "Circuits", **link))
