"""Keeping the device busy, and within its memory."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from cas_core.models.device import in_batches

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(load: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map(load, items)`, with the next result loading in a thread while this one is in use."""
    with ThreadPoolExecutor(1) as thread:
        current = None
        for item in items:
            following = thread.submit(load, item)
            if current is not None:
                yield current.result()
            current = following
        if current is not None:
            yield current.result()


def halving(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """`function(batch)`, in halves, quarters and so on if the device runs out of memory."""
    size = len(batch)
    return torch.cat(list(in_batches(lambda rows: function(batch[rows]), size, size)))
