"""A run's share and its time left, which is its pace so far."""

from datetime import timedelta

import pytest

from cas_core.runs.jobs import count_work, unfinished
from cas_core.runs.plans import plan_run
from cas_core.study.files import write_record
from cas_core.study.progress import RunFolder, RunRecord, RunStatus, TaskProgress, duration_words
from cas_core.study.records import now


def running(folder, seconds, **shares):
    since = now() - timedelta(seconds=seconds)
    record = RunRecord(requests=[], work={"long": 3, "short": 1}, working_since=since)
    for task, share in shares.items():
        write_record(RunFolder(folder).progress_path(task), TaskProgress(share=share))
    return RunStatus(RunFolder(folder), record, "running")


def test_the_time_left_follows_the_pace_so_far(tmp_path):
    status = running(tmp_path, 100, long=0.5, short=1)
    assert status.share == 0.625
    assert status.seconds_left == pytest.approx(60, abs=1)


def test_a_slow_last_model_is_not_hidden_by_quick_earlier_ones(tmp_path):
    status = running(tmp_path, 100, long=1)
    slow = TaskProgress(share=0.2, started=now() - timedelta(seconds=50))
    write_record(status.folder.progress_path("short"), slow)
    assert status.seconds_left == pytest.approx(200, abs=4)


def test_no_time_is_given_until_there_is_a_pace(tmp_path):
    assert running(tmp_path, 500).seconds_left is None
    assert running(tmp_path, 5, short=0.01).seconds_left is None
    assert running(tmp_path, 100, short=0.01).seconds_left == pytest.approx(39_900, rel=0.01)


def test_a_longer_training_weighs_more_and_a_shared_pretraining_counts_once(tiny_run, workspace):
    request = tiny_run.replace(objective="erm", recipe=tiny_run.recipe | {"steps": "5,500"})
    study = workspace.study("s")
    jobs = unfinished(study, plan_run(workspace, request, lambda stage: None))
    short, long = count_work(study, jobs).values()
    assert long["training"] == 100 * short["training"]
    assert short["backbone"] > 100 * long["backbone"]


def test_durations_are_rounded():
    words = [duration_words(seconds) for seconds in (0, 43.2, 59.7, 610, 9000, 259300)]
    assert words == [
        *("1 second", "43 seconds", "1 minute", "10 minutes"),
        *("2 hours and 30 minutes", "3 days"),
    ]
