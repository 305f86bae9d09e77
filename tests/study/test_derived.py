import os
import pickle
import shutil
import sqlite3
import stat

import diskcache
import numpy as np
import pytest

from cas_core.errors import CasError
from cas_core.study.cache import DerivedCache


@pytest.fixture
def cache(tmp_path):
    return DerivedCache(tmp_path / "derived")


def block(value):
    return lambda: np.full(10_000, value, np.uint8)


def test_a_shard_is_computed_once_and_mapped_only_to_read(cache):
    cache.shard("a", block(1))
    again = cache.shard("a", block(2))
    assert (again[0], again.flags.writeable) == (1, False)
    assert stat.S_IMODE(cache.folder.stat().st_mode) == 0o700


def test_the_shards_used_longest_ago_make_room(cache):
    cache.limit = 100_000
    for number in range(30):
        cache.shard(f"k{number}", block(number))
        os.utime(cache.folder / "shards" / f"k{number}.npy", (number, number))
        assert cache.shard("k0", block(99))[0] == 0
        assert cache.sizes()["shards"] <= cache.limit
    assert cache.shard("k1", block(99))[0] == 99


def test_by_default_it_takes_half_of_the_room_that_the_disk_has_without_it(cache, monkeypatch):
    cache.shard("a", block(1))
    monkeypatch.setattr("cas_core.study.cache.free_bytes", lambda path: 10**12)
    assert DerivedCache(cache.folder).limit == (10**12 + cache.sizes()["shards"]) // 2


def test_the_end_of_a_disk_is_left_for_results(cache, monkeypatch):
    monkeypatch.setattr("cas_core.study.cache.free_bytes", lambda path: 10**8)
    assert cache.shard("a", block(1))[0] == 1
    assert cache.sizes()["shards"] == 0


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.folder.write_text("a file in the way")
    cache.set("a", b"1")
    assert cache.get("a") is None
    assert cache.shard("a", block(1))[0] == 1


def test_damaged_entries_are_computed_again(cache):
    cache.shard("a", block(1))
    os.truncate(cache.folder / "shards" / "a.npy", 500)
    assert cache.shard("a", block(2))[0] == 2


def test_it_remembers_again_after_it_was_deleted(cache):
    cache.set("a", b"1")
    shutil.rmtree(cache.folder)
    cache.set("b", b"2")
    assert DerivedCache(cache.folder).get("b") == b"2"


def test_a_pickled_row_is_never_loaded(cache):
    cache.set("a", b"1")
    with sqlite3.connect(cache.folder / "values" / "cache.db") as database:
        row = (diskcache.core.MODE_PICKLE, pickle.dumps("loaded"))
        database.execute("UPDATE Cache SET mode = ?, value = ?", row)
    assert cache.get("a") is None
    assert diskcache.Cache(cache.folder / "values").get("a") == "loaded"


def test_sweeping_spares_a_shard_that_is_being_written(cache):
    half = cache.folder / "shards" / ".a.npy.0123abcd.partial"

    def compute():
        half.parent.mkdir()
        half.touch()
        cache.sweep()
        return np.array([half.exists()])

    assert cache.shard("a", compute)[0]
    cache.sweep()
    assert not half.exists()


def test_the_environment_moves_and_bounds_the_cache(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("CAS_CACHE", str(tmp_path))
    monkeypatch.setenv("CAS_CACHE_GB", "0.5")
    assert (workspace.derived.folder, workspace.derived.limit) == (tmp_path / "derived", 5e8)
    monkeypatch.setenv("CAS_CACHE_GB", "lots")
    with pytest.raises(CasError, match="number of gigabytes"):
        _ = workspace.derived
