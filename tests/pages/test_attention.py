import io
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from cas_core.api import open_study
from cas_core.attention.columns import circuit_units
from cas_core.settings.measurements import Setting
from cas_core.settings.tasks import GradCam, LayerCam
from cas_core.study.reader import read_study
from pages.parts import activity
from tests.support.apps import figure, said, table
from tests.support.browser import Visitor, expect, serving
from tests.support.maps import answer_here, grid
from tests.support.studies import write_study


@pytest.fixture
def demo(demo_workspace, workspace, monkeypatch):
    answer_here(monkeypatch)
    for part in ("studies", "locations"):
        shutil.copytree(demo_workspace.path / part, workspace.path / part)
    return read_study(workspace, "demo")


@pytest.fixture
def show(run_page, demo):
    return lambda **params: run_page(demo.workspace, "Attention", **{"cls": "digit 1"} | params)


@pytest.fixture
def started(monkeypatch):
    requests = []
    monkeypatch.setattr(activity, "start_run", lambda workspace, *more: requests.extend(more))
    return requests


def press(app, label):
    return next(button for button in app.button if button.label.startswith(label)).click().run()


def encoded(image, form="PNG"):
    image.save(content := io.BytesIO(), form)
    return content.getvalue()


def test_columns_follow_the_ranking_and_the_twins_stand_together(show, demo):
    ranking = open_study("demo", demo.workspace.path).ranking().query("ratio == 4")
    wanted = [f"{x.objective.upper()} #{x.rank} · CAS {x.cas:.3f}" for x in ranking.itertuples()]
    app = show(learner=ranking["learner"].iloc[0], beside=",".join(ranking["learner"][::-1]))
    assert [block[0] for block in grid(app)] == [["street new domain", *wanted]] * 2
    for row in (row for block in grid(app) for row in block[1:]):
        assert all(re.fullmatch(r"(digit 1|× digit [023]) \d+%", cell) for cell in row[1:])

    app = show(learner=ranking["learner"].iloc[0])
    titles = [heading.split()[0] for heading in grid(app)[0][0]]
    assert abs(titles.index("CIRL") - titles.index("ERM")) == 1
    stored = demo.learner("convnet-cirl").predictions("street")
    recall = np.mean(stored.logits.argmax(axis=1)[stored.labels == 1] == 1)
    assert said(app, "finding").startswith(f"CIRL recognises {recall:.0%} of the 24 images")
    assert grid(app) != grid(press(app, "Next images (24"))


@pytest.mark.parametrize(
    ("method", "function"),
    [("Grad-CAM", GradCam), ("LayerCAM", LayerCam)],
)
def test_each_method_draws_its_own_maps(show, monkeypatch, method, function):
    asked = answer_here(monkeypatch)
    app = show(map=method)
    assert set(asked) == {function} and grid(app)
    assert app.selectbox("bound-map").value == method


def test_ranking_sets_cirls_maps_beside_erms(run_page, demo):
    ranking = open_study("demo", demo.workspace.path).ranking()
    twins = ranking.query("ratio == 4 and objective in ('erm', 'cirl')")
    app = run_page(demo.workspace, "Ranking", learner=twins["learner"].iloc[0], cls="digit 1")
    for headings, *_ in grid(app):
        assert headings[1:] == [
            f"{x.objective.upper()} #{x.rank} · CAS {x.cas:.3f}" for x in twins.itertuples()
        ]
    assert "On 6 images from street" in said(app) and "for digit 1 over digit" in said(app)
    assert "Which concepts does each lean on for digit 1?" in said(app)


def test_a_link_from_a_unit_shows_it_in_both_domains(show, demo):
    learner = demo.learner("convnet-coral")
    unit = circuit_units(learner, "printed", 1, Setting())[0]
    app = show(learner=learner.id, unit=unit, first="printed", second="collage")
    assert [block[0][0] for block in grid(app)] == ["printed source", "collage source"]
    assert grid(app)[0][0][1:] == [
        "Grad-CAM the whole network",
        "Circuit 30 units per layer",
        f"{unit} this unit alone",
    ]
    assert re.search(rf"{unit} .* in printed and \S+ in collage", said(app, "finding"))

    app = show(unit="nowhere/neuron/1", opacity="-5", turn="x", domain="mars", beside="gone")
    assert "no unit 'nowhere/neuron/1'" in said(app, "warning") and grid(app)


def test_choosing_cirl_keeps_erm_and_the_reverse(show, demo):
    app = show(learner=demo.learner("convnet-erm-r4").id)
    before = grid(app)[0][0]
    for name in ("convnet-cirl", "convnet-erm-r4"):
        app.selectbox("bound-learner").set_value(demo.learner(name).id).run()
        assert grid(app)[0][0] == before


def test_no_hidden_page_number_changes_the_cirl_view(show):
    assert said(show(view="CIRL", turn=1), "finding") == said(show(view="CIRL"), "finding")


def test_a_backbone_unit_has_a_map(show, demo):
    learner = next(each for each in demo.learners if each.effects_in("backbone"))
    unit = circuit_units(learner, "street", 1, Setting(units="backbone"))[0]
    app = show(learner=learner.id, unit=unit)
    assert "/channel/" in unit and not said(app, "warning")
    assert said(app, "finding").startswith(f"The unit {unit} ")


def test_by_default_maps_tell_the_class_from_its_rival(show, demo, monkeypatch):
    learner = demo.learner("convnet-erm-r4")
    stored = learner.predictions("street")
    answers = stored.logits.argmax(axis=1)
    wrong = answers != stored.labels
    cls = np.bincount(stored.labels[wrong]).argmax()
    rival = np.bincount(answers[wrong & (stored.labels == cls)]).argmax()
    link = {"learner": learner.id, "cls": learner.classes[cls], "beside": "none"}
    against, plain = show(**link), show(**link, explain="True class")
    assert f"for {learner.classes[cls]} over {learner.classes[rival]}" in said(against)
    bodies = ["".join(each.proto.body for each in x.get("html")) for x in (against, plain)]
    pictures = [re.findall('src="(.*?)"', body) for body in bodies]
    assert pictures[0] != pictures[1]


def test_the_cirl_view_shows_each_module_and_offers_the_ablation(show, started):
    app = show(view="CIRL", mix="0.0")
    ((headings, _),) = grid(app)
    assert headings[2:5] == ["Mix λ = 0", "CIRL on the image", "CIRL on the mix: 0% moved"]
    for name in ("movement", "independence"):
        assert [trace["name"] for trace in figure(app, name)["data"]] == ["CIRL", "ERM"]
    assert figure(app, "correlation")["data"] and figure(app, "mask")["data"]
    assert table(app, "ablation")["Mask"].tolist() == ["–", "✓"]
    press(app, "Train the ablation")
    off = [[name for name, on in request.cirl.items() if not on] for request in started]
    assert off == [["intervention"], ["factorization"], ["mask"]]


@pytest.mark.acceptance
def test_the_cirl_view_shows_which_concepts_each_twin_leans_on(show):
    app = show(view="CIRL")
    assert "of its support" not in said(app)
    for _ in range(2):
        app = press(app, "Learn its concepts")
    rows = [each.proto.body for each in app.get("html") if "of its support" in each.proto.body]
    assert len(set(rows)) == 2 and "is left in street" in rows[0]


def test_without_a_cirl_learner_its_run_is_offered(show, demo, started, monkeypatch):
    shutil.rmtree(demo.learner("convnet-cirl").folder.path)
    app = show(view="CIRL", learner=demo.learner("convnet-erm-r4").id)
    assert said(app, "finding").startswith("No CIRL model")
    press(app, "Train its CIRL twin")
    assert [request.command() for request in started] == [app.code[0].value]
    assert app.code[0].value.endswith(f"{demo.learner('convnet-erm-r4').id} --objective cirl")
    monkeypatch.setenv("CAS_READ_ONLY", "1")
    assert not show(view="CIRL").button


def test_without_weights_the_others_are_shown_and_the_run_is_offered(show, demo, started):
    cirl = demo.learner("convnet-cirl")
    cirl.folder.weights_path.unlink()
    app = show()
    assert "no weights for CIRL" in said(app, "notice") and "CIRL" not in str(grid(app))
    press(app, "Train 1 model")
    assert [request.learner for request in started] == [(cirl.id,)]
    assert "need a model's weights" in said(show(learner=cirl.id, beside="none"), "finding")


def test_without_images_the_page_asks_where_they_are(show, demo, tmp_path, monkeypatch):
    demo.workspace.set_image_root("demo", demo.catalogs[0].key, tmp_path / "gone")
    app = show(view="CIRL")
    assert "need the images" in said(app, "finding") and figure(app, "correlation")
    assert show().text_input[0].label == "Where are the images now?"
    monkeypatch.setenv("CAS_READ_ONLY", "1")
    for root in (tmp_path / "gone", tmp_path):
        demo.workspace.set_image_root("demo", demo.catalogs[0].key, root)
        assert str(tmp_path) not in said(show())


@pytest.mark.acceptance
def test_in_a_browser_from_the_grid_to_an_upload_and_the_mix(demo, browser, tmp_path):
    write_study(demo.workspace, learners=1, widths=(23, 29), weights=True)
    with serving(demo.workspace) as server:
        visitor = Visitor(browser).open(server.url("Attention", study="demo", cls="digit 1"))
        page, tiles = visitor.page, visitor.page.locator(".cas-maps img")
        boxes = tiles.evaluate_all("all => all.map(x => x.getBoundingClientRect().toJSON())")
        assert len(boxes) >= 24 and max(box["bottom"] for box in boxes) < 720
        before = tiles.nth(1).get_attribute("src")
        visitor.nudge("opacity")
        expect(tiles.nth(1)).not_to_have_attribute("src", before)

        noise = np.random.default_rng(0).integers(255, size=(60, 90, 3), dtype=np.uint8)
        good = encoded(Image.fromarray(noise), "JPEG")
        files = {
            "<b>notes.png": b"no image",
            "cut.jpg": good[: len(good) // 2],
            "vast.png": encoded(Image.new("1", (9000, 9000))),
            "good.jpg": good,
            "heavy.png": bytes(21 * 2**20),
        }
        page.get_by_role("button", name="Upload").click()
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        page.locator("input[type=file]").set_input_files([tmp_path / name for name in files])
        expect(page.locator(".cas-finding")).to_contain_text("Your image is taken for digit")
        expect(page.locator(".cas-warning")).to_contain_text(
            ["<b>notes.png was not used. This is not an image", "cut off", "too large"]
        )
        expect(page.get_by_text(re.compile(r"20(\.0)? ?MB or smaller")).first).to_be_attached()
        visitor.settle()
        page.keyboard.press("Escape")
        expect(page.locator("input[type=file]")).to_have_count(0)

        assert "Your image is taken" in visitor.follow("Present").finding
        expect(page.get_by_role("button", name="Upload")).to_be_visible()
        visitor.follow("Stop presenting")

        page.locator(".st-key-bound-view").get_by_text("CIRL").click()
        expect(page.locator(".cas-finding")).to_contain_text("When 80%")
        assert "good.jpg" in visitor.settle().text
        explained = re.search(r"Maps explain (digit \d), which CIRL takes it for", visitor.text)[1]
        expect(page.locator(".cas-maps figure").nth(3)).to_contain_text(explained)
        visitor.nudge("mix")
        expect(page.locator(".cas-finding")).to_contain_text("When 60%")
        button = page.get_by_role("button", name="PNG", exact=True)
        assert visitor.download(button).startswith(b"\x89PNG")
        button = page.get_by_role("button", name="SVG", exact=True)
        assert "good.jpg" in "".join(ElementTree.fromstring(visitor.download(button)).itertext())

        visitor.choose("study", "planted").choose("study", "demo")
        assert "Your image" not in visitor.finding and "good.jpg" not in visitor.text
