"""Whole runs on a tiny data set, through the command line."""

import shutil

import numpy as np
import pytest

from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from tests.support.images import write_shapes

pytestmark = pytest.mark.usefixtures("workers_in_process")

TINY = [
    *("--backbone", "convnet", "--device", "cpu"),
    *("--recipe", "steps=6", "--recipe", "pretrain_steps=6", "--recipe", "batch_size=4"),
    *("--extraction", "images_per_class=2", "--extraction", "k_max=6"),
]


@pytest.fixture
def shapes(tmp_path):
    return write_shapes(tmp_path / "shapes", per_class=8)


@pytest.fixture
def run(cas):
    def run(data, *flags, study="s"):
        outcome = cas("run", data, "--study", study, *TINY, *flags)
        assert outcome.status == 0, outcome.err
        return cas("rank", study, "--k", 3, "--json").json

    return run


def results(workspace, study):
    folder = workspace.study(study).path
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.safetensors")}


@pytest.mark.acceptance
def test_the_same_seed_gives_the_same_study_whatever_is_cached(run, shapes, workspace):
    first = run(shapes, "--target", "c", "--objective", "dann", study="first")
    shutil.rmtree(workspace.derived.folder)
    assert run(shapes, "--target", "c", "--objective", "dann", study="second") == first
    assert results(workspace, "first") == results(workspace, "second") != {}


def test_held_out_images_reach_neither_weights_nor_cas(run, shapes, workspace, tmp_path):
    (before,) = run(shapes, "--target", "c", "--objective", "coral", study="before")
    other = write_shapes(tmp_path / "other", classes=("bar", "dot", "new"), per_class=5, seed=1)
    shutil.rmtree(shapes / "c")
    shutil.move(other / "a", shapes / "c")
    shutil.rmtree(workspace.derived.folder)
    (after,) = run(shapes, "--target", "c", "--objective", "coral", study="after")

    assert before["cas"] is not None
    held_out = {"target_accuracy": None, "target_balanced_accuracy": None}
    assert before | held_out == after | held_out
    old, new = (read_study(workspace, name).learners[0] for name in ("before", "after"))
    assert old.folder.weights_path.read_bytes() == new.folder.weights_path.read_bytes()
    assert (len(old.predictions("c").ids), len(new.predictions("c").ids)) == (24, 10)


def test_a_rerun_does_only_what_is_missing(run, cas, shapes, workspace):
    run(shapes, "--target", "c")
    files = list(workspace.study("s").path.rglob("*.safetensors"))
    written = [path.stat().st_mtime_ns for path in files]
    assert "up to date" in cas("run", shapes, "--study", "s", "--target", "c", *TINY).err

    next((shapes / "c" / "dot").iterdir()).unlink()
    assert len(run(shapes, "--target", "c")) == 1
    assert len(read_study(workspace, "s").learners[0].predictions("c").ids) == 23
    assert [path.stat().st_mtime_ns for path in files] == written


def test_a_damaged_backbone_is_named_and_redone(run, cas, shapes, workspace):
    run(shapes, "--target", "c")
    before = results(workspace, "s")
    (backbone,) = workspace.study("s").path.glob("weights/*")
    backbone.write_bytes(backbone.read_bytes()[:-4] + b"oops")
    assert "be redone" in cas("run", shapes, "--study", "s", "--target", "c", *TINY).err
    assert results(workspace, "s") == before


def test_two_domains_can_both_be_sources(run, shapes):
    (row,) = run(shapes, "--domain", "a", "--domain", "b")
    assert -1 <= row["cas"] <= 1
    assert (row["target"], row["target_accuracy"]) == (None, None)
    assert row["reason"] == "No domain is held out."


def test_one_source_gives_no_cas_but_a_diagnosis(run, cas, shapes):
    (row,) = run(shapes, "--domain", "a", "--domain", "b", "--target", "b")
    assert row["cas"] is None
    assert "two source domains" in row["reason"]
    assert "diagnosis" in cas("matrix", "s", row["learner"], "a", "b", "--k", 3).err


def test_a_class_that_one_source_lacks_is_left_out_only_there(run, cas, shapes):
    shutil.rmtree(shapes / "a" / "dot")
    (row,) = run(shapes)
    found = cas("matrix", "s", row["learner"], "a", "b", "--k", 3, "--json").json
    assert row["cas"] is not None
    assert [cells.count(None) for cells in found["matrix"]] == [0, 3, 0]
    assert "no image" in found["reason"]


def test_a_learner_whose_loss_turns_nan_fails_alone(run, shapes):
    rows = run(shapes, "--objective", "irm", "--objective", "erm", "--recipe", "irm_weight=1e300")
    assert [(row["objective"], row["status"]) for row in rows] == [
        ("erm", "trained"),
        ("irm", "failed"),
    ]
    assert "NaN" in rows[1]["reason"]


def test_extending_trains_a_twin_and_measures_more(run, cas, shapes, workspace):
    (row,) = run(shapes, "--domain", "a", "--domain", "b")
    (beyond,) = cas("rank", "s", "--k", 8, "--json").json
    assert "--k 8" in beyond["reason"]
    assert cas("extend", "s", "--k", 8, "--effect", "margin_mean").status == 0
    assert cas("rank", "s", "--k", 8, "--effect", "margin_mean", "--json").json[0]["cas"]
    assert cas("rank", "s", "--k", 3, "--json").json[0]["cas"] == pytest.approx(
        row["cas"], abs=1e-3
    )

    assert cas("extend", "s", row["learner"], "--ratio", 16).status == 0
    assert sorted(pool.ratio for pool in read_study(workspace, "s").pools) == [4, 16]


def test_a_study_is_read_elsewhere_without_its_images(run, cas, shapes, workspace, tmp_path):
    ranking = run(shapes, "--domain", "a", "--domain", "b")
    moved = Workspace(tmp_path / "elsewhere").study("moved").path
    shutil.copytree(workspace.study("s").path, moved)
    shutil.rmtree(shapes)
    before = sorted(moved.rglob("*"))
    found = cas("--workspace", tmp_path / "elsewhere", "rank", "moved", "--k", 3, "--json").json
    assert found == ranking
    assert sorted(moved.rglob("*")) == before
    assert not any(str(tmp_path).encode() in p.read_bytes() for p in before if p.is_file())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--objective", "corral"], "Did you mean 'coral'?"),
        (["--backbone", "resent18"], "resnet18"),
        (["--target", "bb"], "Did you mean 'b'?"),
        (["--class", "dot"], "two classes"),
        (["--ratio", "0"], "Bad ratio"),
        (["--recipe", "step=3"], "Did you mean 'steps'?"),
        (["--finetune", "--ratio", "2"], "takes no --ratio"),
        (["--sead", "1"], "--seed"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_study(cas, shapes, workspace, flags, cause):
    assert cause in cas("run", shapes, "--study", "s", *flags).mistake
    assert workspace.study_names() == []


def test_a_missing_folder_is_named(cas, tmp_path):
    assert "nowhere" in cas("run", tmp_path / "nowhere", "--study", "s").mistake


def test_a_failed_download_gets_one_line(cas, shapes, monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError("no route\nand much more")

    monkeypatch.setattr("timm.create_model", unreachable)
    flags = ["--backbone", "resnet34", "--objective", "erm", "--objective", "irm"]
    line = cas("run", shapes, "--study", "s", *flags).mistake
    assert "Could not download the weights of 'resnet34': no route" in line


def test_data_check_counts_and_lists_what_it_skips(cas, shapes):
    (shapes / "a" / "dot" / "[bold]cut.png").write_bytes(b"\x89PNG")
    found = cas("data", "check", shapes, "--json").json
    assert (found["domains"], found["classes"]) == (["a", "b", "c"], ["bar", "dot", "ring"])
    assert np.unique([list(row.values()) for row in found["counts"].values()]) == [8]
    assert [problem["path"] for problem in found["problems"]] == ["a/dot/[bold]cut.png"]
    assert "a/dot/[bold]cut.png" in cas("data", "check", shapes).out
