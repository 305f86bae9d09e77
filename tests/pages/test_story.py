"""`cas explain` on a network with a planted cue: its concepts, names, crops and edges."""

import io
import re
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import cas_core
from cas_core.attention.columns import story_columns
from cas_core.attention.maps import map_sheet
from cas_core.circuits.cards import crops_of, firing_of, story_cards
from cas_core.circuits.concepts import explained_in, recalls_without_unit
from cas_core.circuits.crops import strongest
from cas_core.circuits.explanation import story_sentence
from cas_core.circuits.naming import search
from cas_core.circuits.story_graph import story_graph, story_scene
from cas_core.circuits.units import name_unit
from cas_core.circuits.vocabulary import Vocabulary
from cas_core.errors import CasError, Undefined
from cas_core.estimates.references import files_of
from cas_core.ranking.choice import explained
from cas_core.report.cards import telling_cards
from cas_core.runs.circuits import drawn_classes
from cas_core.settings.measurements import Setting
from cas_core.settings.plugins import admit_factory, forget_plugins
from cas_core.settings.tasks import EmbedCrops, EmbedPhrases
from cas_core.study.concepts import dictionaries_in
from cas_core.study.pictures import Gallery, pixels_of
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from cas_core.workers import call
from tests.support.apps import figure, press, said, table
from tests.support.cues import BLUE, COLOURS, CYAN, GREEN, RED, add_cues, write_cues
from tests.support.maps import answer_here, grid

BIRD = ("explain", "cues", "bird", "--domain", "new")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cues")
    with pytest.MonkeyPatch.context() as patch:
        worker = "cas_core.workers.WorkerProcess"
        patch.setattr(worker, lambda: ThreadPoolExecutor(1))
        return folder, add_cues(folder, Workspace.find(folder / "workspace"))


@pytest.fixture(autouse=True)
def study(built, workspace, monkeypatch):
    folder, factory = built
    shutil.copytree(folder / "workspace", workspace.path, dirs_exist_ok=True)
    answer_here(monkeypatch)
    admit_factory(factory)
    yield read_study(workspace, "cues")
    forget_plugins()


def share_of(channel, pixels):
    """The share of a crop in the channel's colour. The patch is a sixteenth of its image."""
    return (np.abs(pixels / 255 - COLOURS[channel]).max(axis=2) < 0.3).mean()


def area_of(channel, jpeg):
    return share_of(channel, np.asarray(Image.open(io.BytesIO(jpeg))))


@pytest.fixture
def named(monkeypatch):
    """A stand-in for SigLIP, which embeds a crop by its colours and knows a word for each."""
    words = {"red": RED, "blue": BLUE, "green": GREEN, "cyan": CYAN}

    def ask(request):
        if isinstance(request, EmbedPhrases):
            return {"embeddings": np.array([[x in p for x in words] for p in request.phrases], "f")}
        if isinstance(request, EmbedCrops):
            shares = [[share_of(c, crop) for c in words.values()] for crop in request.pixels]
            return {"embeddings": np.array(shares, "f")}
        return call(request)

    monkeypatch.setenv("CAS_CONCEPT_NAMES", "1")
    monkeypatch.setattr("cas_core.circuits.concepts.ask", ask)
    monkeypatch.setattr("cas_core.workers.ask", ask)
    for module in ("vocabulary", "naming"):
        three = Vocabulary(list(words)[:3], np.eye(4, dtype="f")[:3])
        monkeypatch.setattr(f"cas_core.circuits.{module}.shipped_vocabulary", lambda x=three: x)


def test_channels_are_the_planted_ones_and_restoring_them_brings_the_class_back(cas):
    found = cas(*BIRD, "--units", "backbone", "--json").json
    lost, gained = found["units"][:2]
    assert lost["unit"].endswith(f"/channel/{RED}") and gained["unit"].endswith(f"/channel/{CYAN}")
    assert (lost["change"], lost["speaks_for"], lost["caption"]) == ("lost", "bird", None)
    assert (gained["change"], gained["speaks_for"]) == ("gained", "fish")
    assert (lost["share"], gained["share"]) == pytest.approx((4 / 6, 2 / 6), abs=0.02)
    figures = "source_recall", "recall", "restored_recall", "false_positive_rate"
    assert [found[key] for key in figures] == [1, 0, 1, 0]
    assert (found["verdict"], found["basis"], found["rival"]) == ("carried", "measured", "fish")
    same = cas_core.open_study("cues").explain("bird", "new", units="backbone")
    assert same["summary"] == found["summary"]
    assert (
        "holds up" in cas("explain", "cues", "frog", "--domain", "new", "--units", "backbone").out
    )


def test_concepts_are_the_default_and_tell_the_story_in_words(cas, study, named):
    found = cas(*BIRD, "--json").json
    assert found["kind"] == "concepts" and abs(found["unexplained"]) < 0.05
    # No word fits the cyan patch, until the user adds one.
    assert found["summary"] == "In new, bird loses “red”, and is most often mistaken for fish."
    assert found["knocked_out_recall"] == 0 and found["random_knocked_out_recall"] > 0.5
    (study.workspace.path / "vocabulary.txt").write_text("\ufeffcyan\r\n\r\n", encoding="utf-8")
    assert "loses “red” and gains “cyan”, in favour of fish." in cas(*BIRD).out

    story = explained(study, "bird", "new", None)
    matches = search(study, story.concepts, "something red")
    assert story.story[0] in matches and not search(study, story.concepts, "a watermark")
    name_unit(study, story.learner, found["units"][0]["unit"], "ruby", "new")
    first = cas(*BIRD, "--json").json["units"][0]
    assert (first["caption"], first["automatic"]) == ("ruby", False)
    response = cas("matrix", "cues", story.learner.id, "source 1", "new", "--kind", "response")
    assert "Units: concepts" in response.err


def test_without_siglip_the_concepts_stand_unnamed(cas, monkeypatch):
    def ask(request):
        if isinstance(request, EmbedCrops):
            raise CasError("Names need SigLIP.")
        return call(request)

    monkeypatch.setenv("CAS_CONCEPT_NAMES", "1")
    monkeypatch.setattr("cas_core.circuits.concepts.ask", ask)
    outcome = cas(*BIRD, "--json")
    assert "Names need SigLIP" in outcome.err and outcome.json["kind"] == "concepts"
    assert {unit["caption"] for unit in outcome.json["units"]} == {None}


@pytest.mark.parametrize("units", ["backbone", "concepts"])
def test_the_crops_show_the_cue(study, units):
    found, _ = explained_in(explained(study, "bird", "new", None), units)
    cards = story_cards(found)
    lost, gained = (next(x for x in cards if x.change == each) for each in ("lost", "gained"))
    assert [area_of(RED, x.jpeg) > 0.1 for x in (*lost.crops, *lost.new_crops)] == [1, 1, 0]
    assert area_of(CYAN, gained.new_crops[0].jpeg) > 0.1


def test_the_graph_has_the_cards_units_and_edges_from_the_same_cue(study):
    found, _ = explained_in(explained(study, "bird", "new", None), "concepts")
    graph, cards = story_graph(found, Setting()), story_cards(found)
    story = story_scene(found, graph, cards)["story"]
    assert story["columns"][-1] == [*(card.unit for card in cards), "unexplained"]
    assert [name for name, _ in story["outputs"]] == ["bird", "fish"]
    # The blocks copy their input, so removing red early costs what removing it late does.
    effects = [
        sum(node["first"] for node in graph.nodes.values() if node["layer"] == layer)
        for layer in range(3)
    ]
    assert effects == pytest.approx([4] * 3, rel=0.15)
    feeder = max(graph.pred[cards[0].unit], key=lambda x: graph[x][cards[0].unit]["first"])
    best = strongest(firing_of(found, feeder), 1, 1)
    assert area_of(RED, crops_of(found, feeder, 1, best)[0].jpeg) > 0.1
    assert len(story_graph(found, Setting(k=1))) < len(graph)
    assert not story_graph(found, Setting(epsilon=1e3)).edges


def red_feeder(study):
    """The story in concepts, and the concept of the first site that does most for bird."""
    found, _ = explained_in(explained(study, "bird", "new", None), "concepts")
    nodes = story_graph(found, Setting()).nodes
    return found, max((x for x in nodes if nodes[x]["layer"] == 0), key=lambda x: nodes[x]["first"])


@torch.no_grad()
def test_an_earlier_concepts_knock_out_and_map_are_those_of_a_plain_hook(study, built):
    found, unit = red_feeder(study)
    site, _, number = unit.split("/")
    dictionary = dictionaries_in(found.concepts.fitted)[0]
    model = runpy.run_path(str(built[0] / "cues.py"))["build"]()
    model.load_state_dict(torch.load(built[0] / "cues.pt"))

    def remove(_module, _inputs, output):
        values = dictionary.values(output.movedim(1, -1).numpy())[..., int(number), None]
        return output - torch.tensor(values * dictionary.directions[int(number)]).movedim(-1, 1)

    def logits(pictures):
        images = torch.tensor(pixels_of(pictures, found.learner)).movedim(-1, 1) / 255
        with model.get_submodule(site).register_forward_hook(remove):
            without = model(images)
        return model(images).numpy(), without.numpy()

    def shown(domain, cls):
        return Gallery(study, [found.learner], domain, cls).pictures("All")

    for images in (found.head.source, found.head.new):
        classes = [[x for d in set(images.domains) for x in shown(d, cls)] for cls in range(3)]
        assert list(map(len, classes)) == images.counts.tolist()
        wanted = [np.mean(logits(x)[1].argmax(axis=1) == cls) for cls, x in enumerate(classes)]
        assert recalls_without_unit(found, unit, images) == pytest.approx(wanted)
    assert recalls_without_unit(found, unit, found.head.source)[0] < found.source_recall - 0.3

    birds = shown("source 1", 0)
    sheet, (before, after) = map_sheet(study, story_columns(found, unit), birds, 0), logits(birds)
    assert sheet.effects(0) == pytest.approx((before - after) @ found.margin, abs=1e-3)
    strongest_cell = sheet.cells[0][sheet.effects(0).argmax()]
    row, column = 4 * np.array(divmod(strongest_cell.map.argmax(), 8))
    assert share_of(RED, strongest_cell.pixels[row : row + 4, column : column + 4]) > 0.4


def test_an_earlier_concept_is_knocked_out_on_circuits_and_mapped_on_attention(study, run_page):
    found, unit = red_feeder(study)
    app = run_page(study.workspace, "Circuits", why=unit)
    assert "Without it" not in said(app)
    app.toggle("bound-without").set_value(True).run()
    assert "Without it, the recall of bird goes from 100%" in said(app)
    assert figure(app, "unit-knock-out")
    maps = run_page(study.workspace, "Attention", map="Concepts", concept=unit, cls="bird")
    assert grid(maps)[0][0][1:] == [f"{found.title(unit)} this unit alone"]
    assert "bird over its rivals" in said(maps, "finding")


@pytest.mark.parametrize(("channel", "other"), [(RED, "fish"), (CYAN, "bird")])
def test_a_story_of_one_side_still_reaches_the_other(study, channel, other):
    found = explained(study, "bird", "new", None)
    vars(found)["ranked"] = np.array([channel])
    story = story_scene(found, story_graph(found, Setting()), story_cards(found))["story"]
    assert [name for name, _ in story["outputs"]] == ["bird", "fish"]
    own, against = story["edges"]
    assert own["strength"] >= 0.45 and against["to"] == f"class {other}"
    assert against["values"][0] < 0 < own["values"][0]
    assert story_sentence(found).striptags().endswith(" fish.")


def test_the_overviews_cards_are_the_units_of_its_sentence(study):
    found = explained(study, "bird", "new", None)
    vars(found)["ranked"] = np.array([RED, GREEN, CYAN])
    named = re.findall(r"channel \d+", story_sentence(found))
    assert [card.title for card in telling_cards(found, 2)] == named
    assert named == [f"channel {RED}", f"channel {CYAN}"]


def test_one_story_on_circuits_drift_and_attention(study, named, run_page):
    app = run_page(study.workspace, "Circuits")
    assert said(app, "finding").startswith(f"In new, bird loses channel {RED} and gains")
    assert "name" not in table(run_page(study.workspace, "Drift"), "cell")
    press(app, "Learn its concepts")
    sentence = said(app, "finding")
    assert sentence.startswith("In new, bird loses “red”")
    app.toggle("bound-test").set_value(True).run()
    assert figure(app, "knock-out")
    app.text_input("bound-phrase").set_value("blue").run()
    assert "The concepts that look like “blue”" in said(app)
    assert re.search(r"blue\s+(supports fish|no class leans)", said(app, "units"))

    drift = run_page(study.workspace, "Drift")
    assert "drift of bird does harm" in said(drift, "finding") and "rival is fish" in said(drift)
    assert table(drift, "cell").set_index("name")["source_part"].idxmax() == "red"
    maps = run_page(study.workspace, "Attention", map="Concepts", cls="bird")
    assert said(maps, "finding") == sentence and grid(maps)[0][0][1] == "red this unit alone"


def test_crops_go_only_where_images_may(cas, tmp_path, workspace):
    for flags, crops in (((), True), (("--no-images",), False)):
        assert cas("report", "cues", "-o", tmp_path / f"{crops}.html", *flags).status == 0
        page = (tmp_path / f"{crops}.html").read_text(encoding="utf-8")
        assert "Why bird falls" in page and ('<figure class="cas-crop"' in page) == crops
        assert ("data:image/jpeg;base64,/" in page) == crops
    assert cas(*BIRD).status == 0
    for name, flags in (("bare", ()), ("small", ("--thumbnails",))):
        assert cas("export", "cues", "-o", tmp_path / f"{name}.zip", *flags).status == 0
        assert cas("import", tmp_path / f"{name}.zip", "--study", name).status == 0
        found = explained(read_study(workspace, name), "bird", "new", None)
        assert found.concepts and len(story_cards(found)[0].crops) == 2 * bool(flags)


def test_without_labels_s_goes_by_the_estimate_and_waits_for_one(cas, study, tmp_path, monkeypatch):
    monkeypatch.setattr("cas_core.workers.WorkerProcess", lambda: ThreadPoolExecutor(1))
    model, folder = study.learners[0].id, write_cues(tmp_path, "loose", labelled=False)
    command = "matrix", "cues", model, "source 1", "loose", "--k", 2
    assert cas("assess", "cues", folder).status == 0
    assert "need labels or an estimate" in cas(*command).mistake

    study = read_study(study.workspace, "cues")
    paths = files_of(study, study.learners[0], "loose")["path"]
    truth = np.array([("bird", "fish", "frog").index(path[:4]) for path in paths])
    monkeypatch.setattr("cas_core.runs.circuits.class_weights", lambda *_: (None, np.eye(3)[truth]))
    assert cas(*command).status == 0
    learner = read_study(study.workspace, "cues").learners[0]
    sample, found = learner.sample("loose"), learner.predictions("loose")
    assert 0 not in found.logits.argmax(axis=1) and 0 in sample.classes
    assert dict(zip(sample.ids, sample.classes, strict=True)).items() <= set(
        zip(found.ids, truth, strict=True)
    )

    weights = np.tile([0.5, 0.2, 0], (4000, 1))
    monkeypatch.setattr("cas_core.runs.circuits.class_weights", lambda *_: (None, weights))
    shares = np.bincount(np.add(drawn_classes(study, learner, "loose"), 1), minlength=4) / 4000
    assert shares == pytest.approx([0.3, 0.5, 0.2, 0], abs=0.03)


def test_an_error_below_the_story_does_not_deny_it(study, run_page, monkeypatch):
    def fail(*_):
        raise Undefined("The graph is out of reach.")

    monkeypatch.setattr("pages.parts.story.story_graph", fail)
    words = said(run_page(study.workspace, "Circuits"))
    assert "bird loses" in words and "out of reach" in words and "nothing to show" not in words


def test_mistakes(cas, study):
    assert "cat" in cas("explain", "cues", "cat", "--domain", "new").mistake
    assert "source 1" in cas(*BIRD[:-1], "source 1").mistake
    model = study.learners[0].id
    assert "was trained on" in cas(*BIRD[:-1], "source 1", "--learner", model).mistake
