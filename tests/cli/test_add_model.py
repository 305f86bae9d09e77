"""Models trained elsewhere, from checkpoint to ranking."""

import copy
import shutil

import numpy as np
import pytest
import torch

import cas_core
from cas_core.data.scan import scan
from cas_core.engine.loaded import warm
from cas_core.settings.tasks import KnockOut, LayerCam
from cas_core.study.effects import Unit
from cas_core.study.pools import learner_labels
from cas_core.study.reader import read_study
from cas_core.workers import call
from tests.support.checkpoints import CHEAP, CLASSES, pixels_of, trained_elsewhere
from tests.support.datasets import rearrange, write_parquet
from tests.support.images import write_shapes

pytestmark = pytest.mark.usefixtures("workers_in_process")

ORDER = ("ring", "bar", "dot")
RIGHT = ("--class-order", "Ring, bar,dot", "--target", "c")


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), per_class=8)


@pytest.fixture(scope="module")
def model(shapes):
    return trained_elsewhere(shapes, ORDER)


@pytest.fixture
def checkpoint(model, tmp_path):
    torch.save(model.state_dict(), tmp_path / "Mine v2.pt")
    return tmp_path / "Mine v2.pt"


@pytest.fixture
def add(cas, shapes, checkpoint):
    def add(*flags, files=(checkpoint,), data=shapes, study="s"):
        place = ("--data", data) if data else ()
        return cas("add-model", study, *files, "--backbone", "convnet", *place, *CHEAP, *flags)

    return add


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_own_logits(study, learner, model, shapes):
    found = learner.predictions("c")
    paths = study.catalog(study.catalog_of(learner)).images.set_index("id")["path"][found.ids]
    with torch.no_grad():
        logits = model(pixels_of(shapes / path for path in paths) * 2 - 1).numpy()
    np.testing.assert_allclose(found.logits, logits[:, [*map(ORDER.index, CLASSES)]], atol=1e-4)


def test_one_model_keeps_its_logits_and_gets_a_diagnosis(add, workspace, model, shapes, tmp_path):
    outcome = add(*RIGHT, "--k", 15)
    assert "% on c" in outcome.out and "`cas rank s` measures" in outcome.err
    assert "may include training images" in outcome.err
    assert "class order" not in outcome.err
    study = read_study(workspace, "s")
    (learner,) = study.learners
    assert_own_logits(study, learner, model, shapes)
    assert learner_labels([learner]) == {learner.id: "Mine v2"}
    (row,) = cas_core.open_study("s").ranking().to_dict("records")
    assert (row["objective"], row["regularizer"], row["unit_kind"]) == (None, None, "channel")
    assert np.isfinite(row["cas"])
    assert row["is_model_to_take"]
    assert "Its classes, by drift" in add(*RIGHT, "--k", 15).out
    stored = b"".join(files_of(study.folder.path).values())
    assert str(tmp_path.parent).encode() not in stored

    address = (workspace.path, "s", learner.id)
    logits = call(KnockOut(address, "c", [[], [Unit(2, n) for n in range(256)]])).logits
    assert logits[0].std(axis=0).min() > 0.1
    assert logits[1].std(axis=0).max() < 1e-6
    pixels = (255 * pixels_of([shapes / "c/dot/000.png"])).byte().movedim(1, -1).numpy()
    assert all(np.isfinite(part).all() for part in call(LayerCam(address, pixels, 1)).values())


def test_a_rerun_starts_no_worker_and_damage_is_mended(add, workspace, checkpoint, monkeypatch):
    first = add(*RIGHT, "--json").json
    (weights,) = workspace.study("s").path.glob("weights/*")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-4] + b"\1\2\3\4")
    assert add(*RIGHT, "--json").json == first
    assert weights.read_bytes() == whole

    monkeypatch.setattr("cas_core.workers.call", None)
    renamed = checkpoint.rename(checkpoint.with_name("other.pth"))
    again = add(*RIGHT, "--json", files=[renamed], data=None).json
    assert again == [first[0] | {"label": "other"}]


def test_one_source_is_enough_and_needs_no_target(add, workspace, model, shapes):
    outcome = add(
        "--class-order", ",".join(ORDER), "--mean", 127.5, "--std", 127.5, data=shapes / "c"
    )
    assert outcome.status == 0, outcome.err
    assert (outcome.out + outcome.err).count("may include training images") == 1
    (learner,) = read_study(workspace, "s").learners
    assert (learner.fold.sources, learner.record.target) == (("c",), None)
    assert learner.record.added.mean == learner.record.added.std == (0.5,) * 3


def test_models_that_crop_differently_are_ranked_together(add):
    add(*RIGHT)
    rows = add(*RIGHT, "--crop", "--filter", "bicubic", "--json").json
    assert len(rows) == 2 and rows[0]["pool"] == rows[1]["pool"]


def test_a_live_module_that_fails_leaves_no_study(workspace, model, shapes):
    def fail_on_real_images(_, inputs):
        if inputs[0].any():
            raise ValueError("broken")

    sites = ["encoder.block1", "encoder.block2"]
    with model.register_forward_pre_hook(fail_on_real_images), pytest.raises(ValueError):
        cas_core.add_model("s", model, sites, data=shapes, image_size=32)
    assert not workspace.study("s").path.exists()


def test_a_wrong_class_order_is_noticed_and_the_right_one_offered(add):
    assert "with the order ring,bar,dot" in add("--target", "c").err


def test_accuracy_near_chance_is_noticed(add):
    assert "near chance" in add(*RIGHT, "--mean", "2", "--std", "0.01").err


def test_domainbed_files_say_their_domains_and_rank_with_their_like(add, model, tmp_path):
    files = [tmp_path / run / "model.pkl" for run in ("sweep_a", "sweep_b")]
    for gain, file in enumerate(files, 1):
        state = model.state_dict() | {"out.weight": gain * model.out.weight.detach()}
        file.parent.mkdir()
        torch.save({"args": {"test_envs": [1]}, "model_num_domains": 2, "model_dict": state}, file)
    add(files=files[:1])
    rows = add("--mean", "0.5", "--std", "0.5", "--json", files=files[1:], data=None).json
    assert sorted(row["learner"].partition("-")[0] for row in rows) == ["sweep_a", "sweep_b"]
    assert {(row["target"], row["pool"]) for row in rows} == {("b", rows[0]["pool"])}
    assert "test_envs [1]" in add("--domain", "a", "--domain", "c", files=files).mistake


def test_named_validation_images_give_the_source_figures(add, workspace, shapes, tmp_path):
    named = sorted(str(path.relative_to(shapes)) for path in shapes.glob("[ab]/*/00[67].png"))
    (tmp_path / "val.txt").write_text("\n".join(named))
    (row,) = add(*RIGHT, "--validation", tmp_path / "val.txt", "--json").json
    assert "training images" not in " ".join(row["warnings"])
    study = read_study(workspace, "s")
    paths = study.catalog(study.catalogs[-1]).images.set_index("id")["path"]
    judged = np.concatenate([study.learners[0].predictions(domain).ids for domain in "ab"])
    assert sorted(paths[judged]) == named
    mistake = add("--trained-on", "all", "--validation", tmp_path / "val.txt").mistake
    assert "no image of 'c'" in mistake


def test_a_mistake_leaves_nothing_behind(add, workspace, checkpoint, model, tmp_path):
    torch.save(model.encoder.state_dict(), tmp_path / "headless.pt")
    both = [checkpoint, tmp_path / "headless.pt"]
    assert "headless.pt: It has no linear classifier" in add(*RIGHT, files=both).mistake
    assert "on one scale" in add(*RIGHT, "--mean", "127.5", "--std", "0.5").mistake
    assert "held out" in add("--domain", "c", "--target", "c").mistake
    assert "--data" in add(*RIGHT, data=None).mistake
    assert "lacks 'dot'" in add("--target", "c", "--class-order", "ring,bar,dog").mistake
    assert "3 outputs" in add("--target", "c", "--class", "bar", "--class", "dot").mistake
    assert "cannot be its --target" in add(*RIGHT, "--trained-on", "a,c").mistake
    assert "one number, or three" in add(*RIGHT, "--mean", "0,5").mistake
    assert not workspace.study("s").path.exists()

    workspace.study("s").create()
    before = files_of(workspace.study("s").path)
    assert add(*RIGHT, files=both).mistake
    assert files_of(workspace.study("s").path) == before


@pytest.mark.acceptance
def test_the_same_images_in_every_layout_give_the_same_cas(add, tmp_path):
    shapes = write_shapes(tmp_path / "folders", ("a", "b"), per_class=4)
    scanned = scan(shapes)
    rows = rearrange(scanned, tmp_path / "dassl", "{domain}/{split}/{label}/{id}.png")
    write_parquet(tmp_path / "hub/data.parquet", tmp_path / "dassl", rows, numbered=("label",))
    flat = rearrange(scanned, tmp_path / "flat", "{id}.png")
    lines = ["path;domain;class", *("{path};{domain};{label}".format(**row) for row in flat)]
    (tmp_path / "flat/all.csv").write_text("\n".join(lines))
    shutil.copytree(shapes, tmp_path / "lists/images")
    for (domain, split), part in scanned.catalog.images.groupby(["domain", "split"]):
        lines = [f"{row.path} {CLASSES.index(row.label) + 1}" for row in part.itertuples()]
        (tmp_path / f"lists/{domain}_{split}.txt").write_text("\n".join(lines))

    scores, layouts = set(), set()
    for data in (shapes, *(tmp_path / name for name in ("dassl", "hub", "flat/all.csv", "lists"))):
        shutil.rmtree(tmp_path / "workspace", ignore_errors=True)  # or pixels would be shared
        add("--trained-on", "all", data=data)
        scores.add(cas_core.open_study("s").ranking(k=4)["cas"].item())
        layouts.add(scan(data).catalog.layout)
    assert len(layouts) == 5
    assert len(scores) == 1
    assert scores.pop() > 0


def test_a_run_starts_from_the_backbone_in_a_torch_file(cas, shapes, checkpoint, model, workspace):
    flags = ("--backbone", "convnet", "--recipe", "steps=2", "--no-circuits", "--study", "s")
    assert cas("run", shapes, "--weights", checkpoint, *flags).status == 0
    learner = read_study(workspace, "s").learners[0].id
    backbone = warm(workspace.path, "s", learner).backbone
    inputs = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(backbone(inputs), model.encoder(inputs * 2 - 1))


def test_a_live_module_is_left_unchanged_and_measured_like_its_file(
    add, cas, workspace, model, shapes
):
    live = copy.deepcopy(model).train()
    study = cas_core.add_model(
        "s",
        live,
        ["encoder.block1", "encoder.block2", "encoder.block3"],
        name="live",
        data=shapes,
        trained_on=["a", "b"],
        class_order=ORDER,
        image_size=32,
        mean=0.5,
        std=0.5,
        mode="linear",
        extraction={"images_per_class": 2, "k_max": 4},
    )
    assert all(part.training and not part._forward_hooks for part in live.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in live.parameters())
    torch.testing.assert_close(live.state_dict(), model.state_dict(), atol=0, rtol=0)
    reader = read_study(workspace, "s")
    assert_own_logits(reader, reader.learner("live"), model, shapes)

    add(*RIGHT)
    ranking = study.ranking(k=4)
    assert (len(ranking), ranking["pool"].nunique()) == (2, 1)
    assert ranking["cas"][0] == pytest.approx(ranking["cas"][1], abs=1e-4)
    assert cas("extend", "s", "--effect", "margin").status == 0
    assert "live module" in cas("extend", "s", "live").mistake
