"""The backbone's circuits in the pages, and the graph of key units in a browser."""

import csv
import io
import re
from xml.etree import ElementTree

import pytest
from PIL import Image

from cas_core.circuits.similarity import similarity_matrix
from cas_core.settings.measurements import Setting
from cas_core.study.progress import runs_of
from cas_core.study.reader import read_study
from tests.pages.test_circuits import click_unit, view
from tests.support.apps import press, said, table
from tests.support.browser import expect
from tests.support.studies import plant_backbone, write_study

SMALL = {"learners": 1, "widths": (23, 29, 31)}
LONG = "a name of sixty letters that nobody would want to see cut off"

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


def planted(workspace, name="planted", **options):
    write_study(workspace, name, **SMALL | options)
    for learner in read_study(workspace, name).learners:
        plant_backbone(learner, widths=(64, 64, 64), drift={4: 0.9})
    return read_study(workspace, name).fold("sketch").learners[0]


def test_the_parameter_chooses_the_kind_and_no_ranking_follows_it(workspace, run_page):
    learner = planted(workspace, targets=("art", "sketch"))
    link = {"target": "sketch", "k": 8}
    assert said(run_page(workspace, "Drift", **link), "finding").startswith("dog drifts most")
    link["units"] = "backbone"
    app = run_page(workspace, "Drift", **link, first="art", second="sketch")
    assert said(app, "finding").startswith("horse drifts most")
    likeness = similarity_matrix(learner, "art", "sketch", Setting(k=8, units="backbone"))[4, 4]
    drift = table(app, "classes").set_index("class")["drift"]
    assert drift["horse"] == pytest.approx(1 - likeness)

    assert "CAS" not in said(run_page(workspace, "Tune", **link))
    ranking = said(run_page(workspace, "Ranking", **link))
    assert ranking == said(run_page(workspace, "Ranking", **link | {"units": "adapter"}))


def test_another_kind_of_unit_ends_the_chosen_ones(workspace, run_page):
    planted(workspace)
    app = run_page(workspace, "Circuits", k=8, unit="block0/neuron/1", pins="block0/neuron/2")
    app.segmented_control(key="bound-units").set_value("backbone").run()
    assert not said(app, "warning")
    assert table(app, "units")["label"].str.contains("/channel/").all()


def test_a_model_without_them_offers_to_measure_them(workspace, run_page, started):
    write_study(workspace, **SMALL)
    app = run_page(workspace, "Drift", units="backbone")
    assert "backbone's circuits on 'art' have not been measured" in said(app)
    press(app, "Measure the backbone's circuits")
    (request,) = runs_of(workspace, "planted")[0].record.requests
    assert (request.verb, request.values["units"]) == ("extend", "backbone")


def test_the_graph_opens_on_a_dozen_pictures_and_cuts_nothing_off(served, visit):
    domains = ("art", "photographs taken at night in the rain", "sketch")
    learner = planted(served, "pictured", domains=domains, pictures=True, features=True)
    link = {"study": "pictured", "cls": "horse", "first": domains[1], "second": "sketch", "k": 8}
    user = visit("Circuits", **link)
    units = view(user, "Object.keys(view.frame.places)")
    assert len(units) == 12
    assert (
        view(user, "Object.values(view.portraits).filter(p => p.image.naturalWidth).length") == 12
    )
    ends = view(user, "view.edges.get().filter(e => e.to === 'output').map(e => e.from)")
    assert set(ends) == {unit for unit in units if unit.startswith("block2")}
    rows = user.download(user.page.locator(".st-key-csv-units button"))
    row = next(csv.DictReader(io.StringIO(rows.decode("utf-8-sig"))))
    assert (row["first_domain"], row["second_domain"]) == domains[1:]

    click_unit(user, units[-1]).page.get_by_placeholder("Give it a name").fill(LONG[:60])
    user.page.keyboard.press("Enter")
    expect(user.page.get_by_text(LONG[:60]).first).to_be_visible()
    whole = view(user.settle(), "Object.keys(view.scene.nodes).length")
    for label, count in (("Key units", 12), ("Whole circuit", whole)):
        assert len(view(user.press(label), "view.frame.places")) == count
        texts = view(user, _TEXTS)
        assert [text for text, inside in texts if not inside] == []
        written = " ".join(text for text, _ in texts)
        assert LONG[:60] in written and domains[1] in written
        assert ("horse" in written) == (count == 12)
        drawing = user.download(user.page.get_by_title("Download the graph as a drawing"))
        assert {text for text, _ in texts} - {""} <= set(ElementTree.fromstring(drawing).itertext())
        assert len(re.findall(rb' d="M[^"]*C', drawing)) == view(user, "view.edges.length")
    assert read_study(served, "pictured").unit_names == {learner.id: {units[-1]: LONG[:60]}}

    def png():
        image = user.download(user.page.get_by_role("button", name="PNG", exact=True))
        return Image.open(io.BytesIO(image)).tobytes()

    fitted = png()
    user.page.get_by_title("Zoom in").click()
    assert png() == fitted
    assert view(user, "view.network.getScale()") == pytest.approx(1.4)
