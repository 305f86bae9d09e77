import threading

import torch

from cas_core.engine.device import ahead, halving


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
