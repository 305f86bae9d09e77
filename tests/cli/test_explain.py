"""`cas explain` on a network with a planted cue: its units, their crops and the restore test."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import cas_core
from cas_core.circuits.cards import suspects
from cas_core.circuits.crops import crops_by_domain, portraits, rename
from cas_core.circuits.units import effects_by_class, feature_effects, leanings
from cas_core.ranking.choice import explained
from cas_core.settings.measurements import Setting
from cas_core.settings.plugins import admit_factory, forget_plugins
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from tests.support.cues import COLOURS, CYAN, RED, add_cues
from tests.support.maps import answer_here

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


def area_of(channel, jpeg):
    """The share of a crop in the channel's colour. The patch is a sixteenth of its image."""
    pixels = np.asarray(Image.open(io.BytesIO(jpeg))) / 255
    return (np.abs(pixels - COLOURS[channel]).max(axis=2) < 0.3).mean()


def test_it_names_the_planted_units_and_restoring_them_brings_the_class_back(cas):
    found = cas(*BIRD, "--json").json
    lost, gained = found["units"]
    assert lost["unit"].endswith(f"/channel/{RED}") and gained["unit"].endswith(f"/channel/{CYAN}")
    assert (lost["change"], lost["speaks_for"]) == ("lost", "bird")
    assert (gained["change"], gained["speaks_for"]) == ("gained", "fish")
    assert (lost["share"], gained["share"]) == pytest.approx((4 / 6, 2 / 6), abs=0.02)
    assert lost["caption"].startswith("bird") and lost["automatic"]
    figures = "source_recall", "recall", "restored_recall", "false_positive_rate"
    assert [found[key] for key in figures] == [1, 0, 1, 0]
    assert found["random_recall"] < 0.15
    assert (found["verdict"], found["basis"], found["rival"]) == ("carried", "measured", "fish")

    printed = cas(*BIRD)
    assert "falls from 100% to 0% recall. Restoring 2 of 40 units brings back all" in printed.out
    assert "a diagnosis, not a repair" in printed.err
    same = cas_core.open_study("cues").explain("bird", "new")
    assert same["units"].to_dict("records") == found["units"]
    assert "holds up" in cas("explain", "cues", "frog", "--domain", "new").out


def test_the_crops_show_the_cue(study):
    found = explained(study, "bird", "new", None)
    lost, gained = suspects(study, found, found.units, images=True)
    assert [area_of(RED, crop.jpeg) > 0.2 for crop in lost.before + lost.after] == [1, 1, 0]
    assert area_of(CYAN, gained.after[0].jpeg) > 0.2

    earlier = f"{found.learner.table('new').layers[0].site}/channel/{RED}"
    assert area_of(RED, portraits(study, found.learner, [earlier], 0)[earlier].jpeg) > 0.2
    sheet = crops_by_domain(study, found.learner, lost.row["unit"], 1, 0)
    assert {domain: [len(row) for row in rows] for domain, rows in sheet.items()} == {
        "source 1": [3, 3],
        "source 2": [3, 3],
        "new": [0, 0],
    }


def test_a_features_effects_are_those_of_switching_it_off(study):
    found = explained(study, "bird", "new", None)
    unit = found.units["unit"][0]
    effects = feature_effects(study, found.learner, unit)
    ablated = effects_by_class(found.learner, unit, Setting())
    np.testing.assert_allclose(effects, ablated.loc[effects.index], atol=0.01)
    assert leanings(found.learner, effects) == (["bird"], [])
    assert leanings(found.learner, -effects) == ([], ["bird"])


def test_a_name_replaces_the_caption(cas, study):
    before = cas(*BIRD, "--json").json["units"][0]
    for name, after in (("red", before | {"caption": "red", "automatic": False}), ("", before)):
        rename(study, study.learners[0], before["unit"], name)
        assert cas(*BIRD, "--json").json["units"][0] == after


def test_crops_go_only_where_images_may(cas, tmp_path, workspace):
    for flags, crops in (((), True), (("--no-images",), False)):
        assert cas("report", "cues", "-o", tmp_path / f"{crops}.html", *flags).status == 0
        page = (tmp_path / f"{crops}.html").read_text(encoding="utf-8")
        assert "Why bird falls" in page and ('<figure class="cas-crop"' in page) == crops
        assert ("data:image/jpeg;base64,/" in page) == crops
    for name, flags in (("bare", ()), ("small", ("--thumbnails",))):
        assert cas("export", "cues", "-o", tmp_path / f"{name}.zip", *flags).status == 0
        assert cas("import", tmp_path / f"{name}.zip", "--study", name).status == 0
        found = explained(copy := read_study(workspace, name), "bird", "new", None)
        lost = suspects(copy, found, found.units, images=True)[0]
        assert lost.caption.startswith("bird") and len(lost.before) == 2 * bool(flags)


def test_mistakes(cas, study):
    assert "cat" in cas("explain", "cues", "cat", "--domain", "new").mistake
    assert "source 1" in cas(*BIRD[:-1], "source 1").mistake
    model = study.learners[0].id
    assert "was trained on" in cas(*BIRD[:-1], "source 1", "--learner", model).mistake
