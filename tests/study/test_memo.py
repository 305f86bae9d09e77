import numpy as np

from cas_core.study import memo


def test_the_entry_used_longest_ago_goes_when_memory_is_full(monkeypatch):
    monkeypatch.setattr(memo, "_LIMIT", 2_500_000)
    computed = []

    def recall(name):
        return memo.remember((__name__, name), lambda: computed.append(name) or np.zeros(125_000))

    for name in "abacab":
        recall(name)
    assert computed == list("abcb")


def test_large_values_do_not_push_out_small_ones(monkeypatch):
    monkeypatch.setattr(memo, "_LIMIT", 2_500_000)
    monkeypatch.setattr(memo, "_LARGE", 500_000)
    memo.remember((__name__, "small"), lambda: np.zeros(10))
    for number in range(4):
        memo.remember((__name__, number), lambda: np.zeros(125_000))
    assert memo.holds((__name__, "small"))
    assert not memo.holds((__name__, 0))
