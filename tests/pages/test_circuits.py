import json
import re
from xml.etree import ElementTree

import networkx as nx
import pytest

from cas_core.circuits.explanation import explanation
from cas_core.study.reader import read_study
from cas_core.workers import call
from tests.support.apps import said, table
from tests.support.browser import expect
from tests.support.studies import HOSTILE, NEW_DOMAIN, write_study

SMALL = {"learners": 1, "widths": (23, 29, 31)}
LONG = "<img src=x> a name that nobody would want to see cut off"


# Draws the graph again, and gives each text with whether it lies inside the canvas.
_TEXTS = """(() => {
  const proto = CanvasRenderingContext2D.prototype, fill = proto.fillText, found = [];
  proto.fillText = function (text, x, y, room) {
    const width = Math.min(room, this.measureText(text).width), to = this.getTransform();
    const left = x - width * {left: 0, center: 0.5, right: 1}[this.textAlign];
    const a = to.transformPoint({x: left, y: y - 4});
    const b = to.transformPoint({x: left + width, y: y + 4}), box = this.canvas;
    found.push([text, a.x >= 0 && a.y >= 0 && b.x <= box.width && b.y <= box.height]);
  };
  view.network.redraw();
  proto.fillText = fill;
  return found;
})()"""


def view(visitor, expression):
    """Evaluate JavaScript on the graph's `view`."""
    graph = visitor.page.locator(".circuit")
    return graph.evaluate(f"root => {{ const {{view}} = root.parentNode; return {expression}; }}")


def click_unit(visitor, unit):
    position = view(visitor, f"view.network.canvasToDOM(view.frame.places['{unit}'])")
    visitor.page.locator(".circuit canvas").click(position=position)
    expect(visitor.page).to_have_url(re.compile("unit="))
    return visitor.settle()


def test_knocking_out_every_lost_unit_and_sufficiency(demo_workspace, run_page, monkeypatch):
    monkeypatch.setattr("pages.parts.circuits.ask", call)
    # At r = 16 a circuit holds its whole site, and so has no unit to lose.
    learner = read_study(demo_workspace, "demo").learner("convnet-erm-r4")
    link = {"learner": learner.id, "first": "printed", "second": "street", "view": "Sufficiency"}
    app = run_page(demo_workspace, "Circuits", **link)
    label, lost = re.search(r"(digit \d) loses (\d+) of", said(app)).groups()
    assert f"With only its circuit on, {label} in street is recognised in" in said(app)
    next(each for each in app.button if "every lost unit" in each.label).click().run()
    assert len(app.multiselect[0].value) == int(lost)
    rows = table(app, "knock-out")
    assert list(rows["domain"]) == ["printed"] * 4 + ["street"] * 4
    assert rows["logit_change"].any() and f"The recall of {label} " in said(app, "notice")

    app.selectbox(key="bound-unit").select_index(0).run()
    assert "Knock out every lost unit" in [each.label for each in app.button]
    learners = app.selectbox(key="bound-learner")
    learners.select_index((learners.index + 1) % len(learners.options)).run()
    assert "Knocked out" not in said(app) and not said(app, "warning")


def test_a_class_with_no_image_in_a_domain_loses_nothing(served, run_page):
    write_study(served, "absent", absent={"photo": 0}, **SMALL)
    link = {"study": "absent", "cls": "dog", "first": "art", "second": "photo", "k": 5}
    reason = "There is no image of dog in photo, so it has no circuit there."
    app = run_page(served, "Circuits", **link)
    assert said(app, "finding") == reason and "lost" not in said(app)
    assert not [x for x in app.get("bidi_component") if x.proto.id.endswith("graph")]
    assert reason in said(run_page(served, "Tune", **link), "notice")
    assert "A class has no image here" in said(run_page(served, "Drift", **link))
    mean = table(run_page(served, "Drift", study="absent", k=5), "classes").set_index("class")
    assert tuple(mean.loc["dog", ["verdict", "images"]]) == ("drifts", 16)


@pytest.mark.acceptance
def test_names_stay_text_in_the_page_and_its_exports_and_the_zoom_survives(served, visit, tmp_path):
    name = "</script><img src=x> ![a](b) __init__ 猫"
    write_study(served, "circuit-names", classes=HOSTILE, domains=HOSTILE[:3], heads=3, **SMALL)
    visitor = visit("Circuits", study="circuit-names", cls=HOSTILE[0], k=5)
    page = visitor.page
    assert all(text in visitor.finding for text in HOSTILE[:2])
    unit = view(visitor, "view.scene.bands[0].columns[1][0] ?? view.scene.edges[0].to")
    status = view(visitor, f"view.scene.nodes['{unit}'].status")
    assert f"{status.title()}: " in click_unit(visitor, unit).text
    page.get_by_title("Zoom in").click()
    page.get_by_placeholder("Give it a name").fill(name)
    page.keyboard.press("Enter")
    expect(page.get_by_text(f"Where {name} fires most")).to_be_visible()
    visitor.press("Pin")
    assert view(visitor, f"view.scene.nodes['{unit}'].pinned")
    assert view(visitor, "view.network.getScale()") == pytest.approx(1.4)
    assert list(read_study(served, "circuit-names").unit_names.values()) == [{unit: name}]
    assert not page.locator("img[src='x'], img[src='b']").count()

    graphml, plain, html, image = (
        visitor.download(page.locator("button:not(.modebar-btn)", has_text=label))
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
    assert page.evaluate("view.scene") == scene
    assert HOSTILE[0] in page.inner_text("h1")
    page.get_by_role("button", name=scene["sides"][1]).click()
    assert page.evaluate("view.edges.length") == sum(bool(e["values"][1]) for e in scene["edges"])
    assert (len(visitor.requests), visitor.errors) == (1, [])


@pytest.mark.acceptance
def test_from_a_card_to_a_name_that_the_graph_shows_whole(served, visit):
    options = NEW_DOMAIN | {"learners": 1, "weights": False, "assessed": None, "each": 20}
    write_study(served, "story", **options | {"classes": HOSTILE}, pictures=True)
    study = read_study(served, "story")
    falling = explanation(study, study.learners[0], "sketch").name
    user = visit("Circuits", study="story", cls=falling)
    page = user.page
    units = page.locator(".cas-unit .title").evaluate_all("all => all.map(x => x.title)")
    assert view(user, "Object.keys(view.frame.places)") == units
    assert view(user, "Object.keys(view.frame.places).every((unit) => view.pictureOf(unit))")

    page.locator(".st-key-cas-unit-0").click()
    expect(page.locator(".cas-crop-sheet > div")).to_have_count(2 * 3)
    page.get_by_placeholder("Give it a name").fill(LONG)
    page.keyboard.press("Enter")
    expect(page.locator(".cas-finding")).to_contain_text(LONG)
    assert not user.settle().page.locator("img[src='x'], img[src='b']").count()
    texts = view(user, _TEXTS)
    assert [text for text, inside in texts if not inside] == []
    assert LONG in " ".join(text for text, _ in texts)
    drawing = user.download(page.get_by_title("Download the graph as a drawing"))
    assert {text for text, _ in texts} - {""} <= set(ElementTree.fromstring(drawing).itertext())


def test_without_features_the_page_offers_them_and_shows_the_circuits(workspace, run_page):
    write_study(workspace, **SMALL, weights=True)
    app = run_page(workspace, "Circuits", k=5)
    assert "Its features on 'art' have not been measured" in said(app) and " loses " in said(
        app, "finding"
    )


@pytest.mark.parametrize(
    ("study", "link", "expected"),
    [
        ({}, {"unit": "<b>/9", "pins": "block0/neuron/1,x"}, "has no unit <b>/9"),
        ({}, {"epsilon": 5, "unit": "block0/neuron/1"}, "There is no path"),
        ({}, {"cls": "dog", "other": "horse", "within": True}, "The circuit of dog shares"),
        ({}, {"unit": "block1/neuron/2", "isolate": True}, "The images are not where they were"),
        ({}, {"off": "block1/neuron/2"}, "no longer at"),
        ({"k_max": 8}, {"k": 9}, "beyond the 8 units"),
    ],
)
def test_states(workspace, run_page, study, link, expected):
    write_study(workspace, **SMALL, **study)
    assert expected in said(run_page(workspace, "Circuits", **link))
