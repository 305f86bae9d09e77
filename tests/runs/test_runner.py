"""Nothing is lost: damage, full disks, other data, and other runs."""

import errno
import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import Executor, ThreadPoolExecutor

import pytest

from cas_core.errors import CasError
from cas_core.runs.dispatch import Dispatcher
from cas_core.runs.runner import Cancelled, Runner, new_run
from cas_core.settings.requests import ExtendRequest
from cas_core.study.damage import damage_in
from cas_core.study.files import write_record
from cas_core.study.progress import holding, runs_of
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from tests.support.runs import PATIENCE, eventually, results, stamps


def after_each_task(patch, then):
    finish = Dispatcher._finish
    patch.setattr(Dispatcher, "_finish", lambda *arguments: (finish(*arguments), then()))


def test_a_rerun_starts_no_worker_and_writes_no_result(
    give, tiny_run, finished, workspace, monkeypatch
):
    monkeypatch.setattr("cas_core.workers.WorkerProcess", Executor)  # it takes no work
    before = stamps(finished.path / "learners")
    assert "up to date" in give(tiny_run.replace(study="S")).err
    assert stamps(finished.path / "learners") == before
    assert (workspace.study_names(), len(runs_of(workspace, "s"))) == (["s"], 1)


@pytest.mark.parametrize(
    ("pattern", "redone"),
    [
        ("learners/*erm*/measurements/predictions-*", 1),
        ("learners/*erm*/measurements/effects-*", 2),  # with its activations
        ("learners/*erm*/weights.safetensors", 1),
        ("learners/*erm*/training.json", 1),
        ("learners/*erm*/learner.json", 0),
        ("catalogs/*/catalog.json", 0),
    ],
)
def test_a_damaged_file_is_named_and_only_it_is_redone(
    give, tiny_run, finished, workspace, undisturbed, pattern, redone
):
    path = min(finished.path.glob(pattern))
    path.write_bytes(path.read_bytes()[:-2] + b"\x01\x02")
    before = stamps(finished.path, "*.safetensors")
    outcome = give(tiny_run)
    assert outcome.status == 0
    assert "is damaged" in outcome.err
    assert results(workspace) == results(undisturbed)
    assert len(stamps(finished.path, "*.safetensors").items() - before.items()) == redone


def test_damaged_edits_are_named_and_kept_aside(give, cas, tiny_run, finished):
    finished.edits_path.write_text('{"default_setting": {"k": "three"}}')
    assert "edits.json is damaged (default_setting.k" in cas("rank", "s").mistake
    assert "is kept as edits-damaged" in give(tiny_run).err
    assert "three" in next(finished.path.glob("edits-damaged-*")).read_text()
    assert cas("rank", "s", "--k", 2).status == 0


def test_half_written_files_are_swept(give, tiny_run, finished, workspace):
    folders = [finished.learners()[0].path, workspace.derived.folder / "shards"]
    halves = [folder / ".ab12.npy.0123abcd.partial" for folder in folders]
    for half in halves:
        half.write_bytes(b"half")
    give(tiny_run)
    assert not any(half.exists() for half in halves)


def test_a_newer_format_is_refused_untouched(give, cas, tiny_run, finished):
    finished.manifest_path.write_text(json.dumps({"format_version": 9, "description": ["new"]}))
    (finished.path / ".new.partial").touch()
    before = stamps(finished.path)
    assert "has format 9" in give(tiny_run).mistake
    assert "has format 9" in cas("rank", "s").mistake
    assert stamps(finished.path) == before


def test_a_run_never_writes_through_a_link_in_a_study(give, tiny_run, finished, tmp_path):
    shutil.move(finished.path / "catalogs", tmp_path / "outside")
    (finished.path / "catalogs").symlink_to(tmp_path / "outside")
    before = stamps(tmp_path / "outside")
    assert "is a link" in give(tiny_run).mistake
    assert stamps(tmp_path / "outside") == before


def test_other_settings_add_learners_and_keep_the_old(give, cas, tiny_run, finished, workspace):
    old = results(workspace)
    assert (
        give(tiny_run.replace(objective=("erm",), recipe=tiny_run.recipe | {"steps": 2})).status
        == 0
    )
    assert results(workspace).items() > old.items()
    assert len({row["pool"] for row in cas("rank", "s", "--json").json}) == 2


def test_changed_images_never_reach_old_learners(
    give, cas, tiny_run, finished, workspace, tmp_path
):
    moved = shutil.copytree(tiny_run.data, tmp_path / "moved")
    assert cas("locate", "s", moved).status == 0
    shutil.copy(moved / "a/dot/000.png", moved / "c/bar/004.png")
    old = results(workspace)
    assert "such as 'c/bar/004.png'" in give(ExtendRequest(study="s", k=8)).mistake
    assert results(workspace) == old


@pytest.mark.acceptance
def test_the_cache_may_vanish_at_any_moment(give, tiny_run, workspace, undisturbed):
    over, deletions = threading.Event(), []

    def delete():
        while not over.wait(0.01):
            deletions.append(any(workspace.derived.folder.glob("shards/*")))
            shutil.rmtree(workspace.derived.folder, ignore_errors=True)

    with ThreadPoolExecutor(1) as other:
        other.submit(delete)
        try:
            assert give(tiny_run).status == 0
        finally:
            over.set()
    assert any(deletions)
    assert results(workspace) == results(undisturbed)


def test_a_second_run_is_told_who_holds_the_study(give, cas, tiny_run, finished, workspace):
    first = new_run(workspace, [tiny_run])
    holder = {"state": "running", "pid": 77, "host": "node3"}
    write_record(first.record_path, first.record().model_copy(update=holder))
    with first.heartbeat(), holding(workspace, "s"):
        assert "held by process 77 on node3" in give(tiny_run).mistake
        assert "held by process 77" in cas("delete", "s", "--yes").mistake
        assert "held by process 77" in cas("rename", "s", "t").mistake
    assert runs_of(workspace, "s")[0].state == "dead"
    assert give(tiny_run).status == 0


def test_a_queued_run_waits_its_turn(tiny_run, finished, workspace):
    second = new_run(workspace, [tiny_run])
    with ThreadPoolExecutor(1) as other:
        with holding(workspace, "s"):
            ended = other.submit(Runner(workspace, second).run, queue=True)
            eventually(lambda: "Waiting" in second.record().stage)
        assert ended.result(PATIENCE).state == "done"


def test_a_cancelled_run_keeps_its_work_and_resumes(
    give, tiny_run, workspace, undisturbed, monkeypatch
):
    folder = new_run(workspace, [tiny_run])
    with monkeypatch.context() as patch, pytest.raises(Cancelled):
        after_each_task(patch, folder.cancel)
        Runner(workspace, folder).run()
    (run,) = runs_of(workspace, "s")
    assert (run.state, len(run.finished), run.failures) == ("cancelled", 1, {})
    assert "Finished 1 of 1" in give(tiny_run).err
    assert results(workspace) == results(undisturbed)


def test_resuming_on_changed_images_trains_nothing_and_says_what_changed(
    give, tiny_run, finished, workspace, tmp_path
):
    data = shutil.copytree(tiny_run.data, tmp_path / "data")
    (data / "a/dot/000.png").rename(data / "a/bar/moved.png")
    request, before = tiny_run.replace(data=str(data)), stamps(finished.path / "learners")
    with pytest.raises(CasError, match=r"1 relabelled .*'a/bar/moved.png'.* 2 new models"):
        Runner(workspace, new_run(workspace, [request], resumes=True)).run()
    assert runs_of(workspace, "s")[0].record.needs_consent
    assert stamps(finished.path / "learners") == before


def test_a_full_disk_ends_the_run_in_one_line(give, tiny_run, workspace, undisturbed, monkeypatch):
    def full_after_one_learner(descriptor):
        if any(run.finished for run in runs_of(workspace, "s")):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_after_one_learner)
        assert "is full. Finished work is kept" in give(tiny_run).mistake
    assert "Finished 1 of 1" in give(tiny_run).err
    assert results(workspace) == results(undisturbed)


@pytest.mark.acceptance
def test_a_disk_that_really_fills(give, tiny_run, workspace, undisturbed, monkeypatch):
    workspace.path.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "x", workspace.path]).returncode:
        pytest.skip("mounting a tmpfs needs root")
    filler = workspace.path / "filler"

    def fill():
        filler.write_bytes(bytes(shutil.disk_usage(workspace.path).free))

    try:
        with monkeypatch.context() as patch:
            after_each_task(patch, fill)
            assert "is full" in give(tiny_run).mistake
        assert "is full" in runs_of(workspace, "s")[0].record.message
        assert "is full" in give(tiny_run).mistake
        filler.unlink()
        assert "Finished 1 of 1" in give(tiny_run).err
        assert results(workspace) == results(undisturbed)
    finally:
        subprocess.run(["umount", "--lazy", workspace.path], check=True)


def test_an_absent_device_gets_one_line_and_leaves_no_study(give, tiny_run, workspace):
    outcome = give(tiny_run.replace(device="cuda:63"))
    assert "no device 'cuda:63'" in outcome.mistake
    assert (outcome.err.count("cuda:63"), workspace.study_names()) == (1, [])


def test_a_failed_download_is_tried_and_told_once(give, tiny_run, monkeypatch):
    attempts = []

    def unreachable(*arguments, **options):
        attempts.extend([arguments] * options["pretrained"])
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.create_model", unreachable)
    outcome = give(tiny_run.replace(backbone=("resnet34",), seed=(0, 1)))
    assert "Could not download" in outcome.mistake
    assert (len(attempts), outcome.err.count("no route")) == (1, 1)


def test_running_out_of_memory_is_named(give, tiny_run, finished, monkeypatch):
    def exhausted(*arguments):
        raise MemoryError

    monkeypatch.setattr("cas_core.engine.tasks.train", exhausted)
    err = give(tiny_run.replace(seed=(0, 1))).err
    assert "and 1 more failed: It ran out of memory" in err
    assert "Traceback" not in next(finished.path.rglob("failure.json")).read_text()


def test_a_run_can_be_given_again_from_any_folder(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = new_run(Workspace(tmp_path), [tiny_run.replace(data="pictures")])
    assert folder.record().requests[0].values["data"] == str(tmp_path / "pictures")


def test_a_pool_is_never_tested_on_two_sets_of_held_out_images(
    give, cas, tiny_run, finished, tmp_path
):
    data = shutil.copytree(tiny_run.data, tmp_path / "data")
    min((data / tiny_run.target[0]).glob("*/*")).unlink()
    assert give(tiny_run.replace(data=str(data), objective="irm")).status == 0
    rows = cas("rank", "s", "--k", 2, "--json").json
    assert len({row["pool"] for row in rows}) == 1 < len(rows)
    assert [row["objective"] for row in rows if row["target_accuracy"] is not None] == ["irm"]
    assert cas("backtest", "s", "--k", 2).status == 0
    assert cas("extend", "s").status == 0
    assert None not in [row["target_accuracy"] for row in cas("rank", "s", "--json").json]


def test_a_damaged_record_is_named_by_the_commands_that_read(cas, finished):
    path = finished.learners()[0].record_path
    path.write_text("{")
    assert "damaged: the settings of convnet-coral-r4." in cas("rank", "s", "--k", 2).err


def test_a_damaged_backbone_is_redone_and_no_other_model_is_touched(
    give, tiny_run, finished, workspace, undisturbed
):
    (backbone,) = finished.path.glob("weights/*")
    backbone.write_bytes(backbone.read_bytes()[:-4])
    before = stamps(finished.path / "learners")
    assert "damaged, and will be redone: the weights" in give(tiny_run.replace(objective="erm")).err
    assert stamps(finished.path / "learners") == before
    assert results(workspace) == results(undisturbed)


def test_a_backbone_that_comes_out_otherwise_refits_each_model_when_it_is_asked_for(
    give, cas, tiny_run, finished, workspace, monkeypatch
):
    from cas_core.engine import loaded

    pretrain = loaded.pretrain
    monkeypatch.setattr(
        loaded, "pretrain", lambda *given: {k: 2 * v for k, v in pretrain(*given).items()}
    )
    next(finished.path.glob("weights/*")).unlink()
    coral, erm = finished.learners()
    old, untouched = erm.training().backbone_magnitude, stamps(coral.path)
    assert give(tiny_run.replace(objective="erm")).status == 0
    assert stamps(coral.path) == untouched
    refusal = cas("export-model", "s", coral.id, "-o", f"{tiny_run.data}.safetensors").mistake
    assert f"`cas extend s {coral.id}` trains it again" in refusal
    assert "Finished 1 of 1" in cas("extend", "s").err
    for model in (coral, erm):
        assert model.training().backbone_magnitude == pytest.approx(2 * old)
    assert damage_in(read_study(workspace, "s")) == []


@pytest.mark.parametrize(
    "flags",
    [
        ("--seed", 2**63),
        ("--ratio", 2**64),
        ("--k", 2**62),
        ("--max-per-class", 2**64),
        ("--recipe", f"steps={2**64}"),
        ("--recipe", f"batch_size={10**10}"),
        ("--extraction", f"groups={10**10}"),
    ],
)
def test_a_number_out_of_range_is_refused_before_any_work(cas, workspace, flags):
    assert "Bad " in cas("run", "nowhere", "--study", "s", *flags).mistake
    assert workspace.study_names() == []


def test_a_stored_seed_beyond_64_bits_is_ranked_as_it_is(cas, finished):
    record = finished.learners()[0].record()
    record.spec = record.spec.model_copy(update={"seed": 2**64 + 1})
    write_record(finished.learners()[0].record_path, record)
    assert {row["seed"] for row in cas("rank", "s", "--k", 2, "--json").json} == {0, 2**64 + 1}
    assert cas("rank", "s", "--k", 2).status == 0


def test_the_longest_name_runs(give, cas, tiny_run, finished):
    name = "猫" * 80
    assert cas("rename", "s", name).status == 0
    assert "up to date" in give(tiny_run.replace(study=name)).err
    assert "too long" in give(tiny_run.replace(study="𠀀" * 80)).mistake
