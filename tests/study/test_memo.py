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
