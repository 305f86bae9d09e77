from pathlib import Path

import numpy as np
import pytest
from cachetools import LRUCache

from cas_core.errors import Undefined
from cas_core.settings.plugins import load_plugin, read_source
from cas_core.study import memo
from cas_core.study.memo import cached
from cas_core.study.reader import read_study
from tests.support.studies import write_study


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Start as a new process would, with shelves of 2.5 MB."""

    def empty():
        for shelf in ("_small", "_large"):
            monkeypatch.setattr(memo, shelf, LRUCache(2_500_000, lambda entry: entry.size))

    empty()
    return empty


def counting(compute, **options):
    calls = []

    @cached(**options)
    def function(*arguments):
        calls.append(arguments[-1])
        return compute(*arguments)

    return function, calls


def test_the_entry_used_longest_ago_goes_when_memory_is_full():
    megabyte, calls = counting(lambda name: np.zeros(125_000))
    for name in "abacab":
        megabyte(name)
    assert calls == list("abcb")


def test_large_values_do_not_push_out_small_ones(monkeypatch):
    monkeypatch.setattr(memo, "_LARGE", 500_000)
    zeros, _ = counting(np.zeros)
    for size in (10, 125_000, 125_001, 125_002, 1_000_000):
        assert len(zeros(size)) == size
    assert memo.holds(zeros, 10) and memo.holds(zeros, 125_002)
    assert not memo.holds(zeros, 125_000)


def test_arguments_count_by_value():
    total, calls = counting(lambda arrays: sum(array.sum() for array in arrays))
    assert [total([np.arange(n)]) for n in (3, 3, 4)] == [3, 3, 6]
    assert len(calls) == 2


def test_the_reason_why_there_is_no_result_is_kept_too():
    def refuse(name):
        raise Undefined(f"No {name}.")

    function, calls = counting(refuse)
    for _ in range(2):
        with pytest.raises(Undefined, match="No floor"):
            function("floor")
    assert calls == ["floor"]


def test_a_learner_stands_for_its_files(workspace):
    def learner():
        return read_study(workspace, "planted").learners[0]

    write_study(workspace, learners=1, classes=3)
    files, calls = counting(lambda learner: len(learner.files))
    before = files(learner())
    workspace.study("planted").edit(lambda edits: None)
    assert (files(learner()), len(calls)) == (before, 1)
    Path(learner().find("activations", "art").path).unlink()
    assert files(learner()) == before - 1


@pytest.mark.parametrize("value", [np.arange(3), {"a": np.eye(2).T}])
def test_a_result_on_disk_lasts_until_a_plug_in_changes(workspace, forget, plugin, value):
    function, calls = counting(lambda cache, name: value, disk=True)
    for version in "1122":
        forget()
        text = f"import cas_core\ncas_core.register_kernel('mine')(lambda a, b: 1 / {version})"
        load_plugin(read_source(plugin(text)))
        np.testing.assert_equal(function(workspace.derived, "x"), value)
    assert len(calls) == 2


def test_a_result_on_disk_is_not_served_to_other_code(workspace, forget, monkeypatch):
    function, calls = counting(lambda cache, name: np.arange(3), disk=True)
    for source in "1122":
        forget()
        monkeypatch.setattr(memo, "_SOURCE", source)
        function(workspace.derived, "x")
    assert len(calls) == 2
