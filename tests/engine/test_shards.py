import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

from cas_core.engine import feeds as shards
from cas_core.engine.feeds import OpenShards, ShardContent, ShardedArray
from cas_core.study.cache import DerivedCache


def array_of_ids(count, per_shard, folder):
    ids = np.random.default_rng(0).permutation(count)
    rows = pd.DataFrame({"id": ids, "domain": np.where(ids % 3, "a", "b"), "split": "train"})
    content = ShardContent("ids", lambda shard: shard[["id"]].to_numpy(), per_shard)
    array = ShardedArray(rows, content, OpenShards(DerivedCache(folder)), torch.device("cpu"))
    return array, ids


def test_many_shards_hold_few_files_open_and_survive_the_caches_deletion(tmp_path):
    array, ids = array_of_ids(600, 2, tmp_path / "cache")
    before = psutil.Process().num_fds()
    assert array.gather(np.arange(600))[:, 0].tolist() == ids.tolist()
    assert psutil.Process().num_fds() - before <= 100
    shutil.rmtree(tmp_path / "cache")
    assert array.gather(np.arange(0, 600, 7))[:, 0].tolist() == ids[::7].tolist()


@pytest.mark.parametrize(("room", "stays"), [(50 * 8, True), (50 * 8 - 1, False)])
def test_an_array_stays_on_the_device_only_if_it_fits(tmp_path, monkeypatch, room, stays):
    monkeypatch.setattr(shards, "_room_on", lambda device: room)
    array, ids = array_of_ids(50, 8, tmp_path)
    array.gather(np.arange(50))
    reads, get = [], OpenShards.get
    monkeypatch.setattr(OpenShards, "get", lambda *given: reads.append(1) or get(*given))
    assert array.gather([31, 4])[:, 0].tolist() == ids[[31, 4]].tolist()
    assert (not reads) == stays


def test_two_workers_that_want_the_same_shard_compute_one_each(tmp_path):
    rows = pd.DataFrame({"id": range(4), "domain": "d", "split": "train"})
    first_begun, both_at_work, computed = threading.Event(), threading.Barrier(2), []

    def compute(shard):
        first_begun.set()
        both_at_work.wait(30)
        computed.append(shard["id"].tolist())
        return shard["id"].to_numpy()

    def read():
        opened = OpenShards(DerivedCache(tmp_path))
        return ShardedArray(
            rows, ShardContent("k", compute, 2), opened, torch.device("cpu")
        ).gather([0])

    with ThreadPoolExecutor() as threads:
        first = threads.submit(read)
        first_begun.wait(30)
        assert read().tolist() == first.result().tolist() == [0]
    assert sorted(computed) == [[0, 1], [2, 3]]
