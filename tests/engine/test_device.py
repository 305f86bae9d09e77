import threading
from contextlib import contextmanager

import pytest
import torch

from cas_core.engine import device
from cas_core.engine.device import (
    ahead,
    batch_size,
    choose_device,
    halving,
    has_bfloat16,
    in_batches,
)
from cas_core.errors import CasError
from cas_core.workers import call
from tests.support.images import write_shapes
from tests.support.references import embedding, relative_difference, write_transformers


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(2, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")]
)
def test_the_default_is_the_fastest_present(cuda, mps, expected, monkeypatch):
    monkeypatch.setitem(device._DEVICE_COUNTS, "cuda", lambda: cuda)
    monkeypatch.setitem(device._DEVICE_COUNTS, "mps", lambda: mps)
    assert choose_device(None).type == expected
    assert choose_device(" CPU ").type == "cpu"


@pytest.mark.parametrize(
    ("name", "message"), [("cuda:99", "has no device"), ("tpu", "Unknown"), ("cuda:x", "Unknown")]
)
def test_an_absent_device_is_refused(name, message):
    with pytest.raises(CasError, match=message):
        choose_device(name)


def test_a_gpu_that_is_listed_but_cannot_be_used_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device(None).type != "cuda"
    with pytest.raises(CasError, match="has no device"):
        choose_device("cuda")


def test_batches_follow_free_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (3000, 9000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 1500)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 500)
    assert [batch_size(torch.device("cuda"), size) for size in (10, 10**6)] == [100, 1]


def test_each_gpu_is_asked_about_its_own_bfloat16(monkeypatch):
    current = [0]

    @contextmanager
    def select(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", select)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current[-1] == 1)
    assert [has_bfloat16(torch.device("cuda", index)) for index in (0, 1)] == [False, True]


def within(limit, message="CUDA out of memory."):
    def work(rows):
        if rows.stop - rows.start > limit:
            raise torch.OutOfMemoryError(message)
        return list(range(rows.start, rows.stop))

    return work


def test_batches_halve_when_memory_runs_out():
    assert list(in_batches(within(3), 7, 64)) == [[0, 1, 2], [3, 4, 5], [6]]
    with pytest.raises(CasError, match="even for one image"):
        list(in_batches(within(0), 7, 64))
    with pytest.raises(RuntimeError, match="something else"):
        list(in_batches(within(3, "something else"), 7, 64))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_batches_halve_when_cuda_really_runs_out():
    third = torch.cuda.mem_get_info()[0] // 3

    def work(rows):
        return len(torch.empty(rows.stop - rows.start, third, dtype=torch.uint8, device="cuda"))

    assert list(in_batches(work, 8, 8)) == [2, 2, 2, 2]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_references_on_cuda_stay_within_a_percent_of_the_cpu(tmp_path):
    folders, shapes = write_transformers(tmp_path), write_shapes(tmp_path / "shapes", per_class=5)
    found, expected = (call(embedding(folders, shapes, device)) for device in ("cuda", "cpu"))
    assert relative_difference(found, expected) < 0.01


def test_the_next_item_loads_while_this_one_is_in_use_and_no_further():
    loaded = [threading.Event() for _ in range(4)]
    results = ahead(lambda n: loaded[n].set() or n, range(4))
    assert next(results) == 0
    assert loaded[1].wait(10)
    assert not loaded[2].is_set()
    assert list(results) == [1, 2, 3]


def test_a_batch_is_halved_until_it_fits():
    def double(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return 2 * batch

    assert halving(double, torch.arange(11)).tolist() == list(range(0, 22, 2))
