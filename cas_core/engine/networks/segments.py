"""Cuts any model at sites that nothing bypasses, and runs the part between two of them alone.

The model's own `forward` still does the work, so all the code between its modules runs as written:

1. Each module that the image passes before the first site gives zeros of its output's shape.
2. That site gives the stream in place of its own output.
3. The second site's output is taken, and the rest of the call is abandoned.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from cas_core.engine.networks.readout import Readout
from cas_core.engine.networks.sites import (
    FEWEST_SITES,
    Call,
    StreamShape,
    bottlenecks,
    first_tensor,
    outermost,
    propose,
    record,
    view_of,
)
from cas_core.errors import CasError
from cas_core.settings.names import Sites


class Uncuttable(CasError):
    """The model runs, but cannot be run in parts."""


class Cut(NamedTuple):
    """A model as parts that run in turn."""

    prefix: nn.Module  # up to the first site
    stages: dict[str, list[nn.Module]]  # by site: from the site before
    neck: nn.Module  # from the last site to the features


class _Blank(NamedTuple):
    """A tensor that depends on the image, as one image gave it."""

    shape: torch.Size
    dtype: torch.dtype

    def beside(self, stream: Tensor) -> Tensor:
        shape = (stream.shape[0] * self.shape[0], *self.shape[1:]) if self.shape else ()
        return stream.new_zeros((), dtype=self.dtype).expand(shape)


class _Skipped:
    """The output of a call that need not run."""

    def __init__(self, call: Call) -> None:
        self.module = call.module
        leaves, self._tree = tree_flatten(call.output)
        self._leaves = [
            _Blank(leaf.shape, leaf.dtype) if getattr(leaf, "requires_grad", False) else leaf
            for leaf in leaves
        ]

    def output(self, stream: Tensor, first: Tensor | None = None) -> Any:
        leaves = []
        for leaf in self._leaves:
            if isinstance(leaf, _Blank):
                leaf = leaf.beside(stream) if first is None else first
                first = None
            leaves.append(leaf.to(stream.device) if isinstance(leaf, Tensor) else leaf)
        return tree_unflatten(leaves, self._tree)


class _Reached(Exception):
    """Abandons a pass once it has come to the site that is wanted."""

    pass


class _Segment(nn.Module):
    """From the site `start`, or the image, to the site `end`, or the features."""

    def __init__(
        self,
        readout: Readout,
        image: Tensor,
        calls: list[Call],
        start: tuple[int, StreamShape] | None,
        end: tuple[int, StreamShape] | None,
    ) -> None:
        super().__init__()
        self.model, self._readout = calls[-1].module, readout
        self._image = _Blank(image.shape, image.dtype)
        self._entry = start[1] if start else None
        earlier = (calls[index] for index in outermost(calls, 0, start[0] if start else -1))
        # What does not depend on the image, such as a position code, may on the batch's size.
        self._skipped = [_Skipped(call) for call in earlier if call.node]
        self._exit = (calls[end[0]].module, end[1]) if end else None

    def forward(self, stream: Tensor) -> Tensor:
        if self._exit is None:
            return self._readout.features(partial(self._run, stream))
        module, view = self._exit
        reached: list[Any] = []

        def stop(module: nn.Module, inputs: Any, output: Any) -> None:
            reached.append(first_tensor(output))
            raise _Reached

        with module.register_forward_hook(stop), suppress(_Reached):
            self._run(stream)
        return view.stream(reached.pop())

    def _run(self, stream: Tensor) -> Any:
        if self._entry is None:
            return self.model(stream.contiguous())
        *before, site = self._skipped
        outputs = defaultdict(list)
        for call in before:
            outputs[call.module].append(call.output(stream))
        outputs[site.module].append(site.output(stream, self._entry.output(stream)))
        with ExitStack() as undo:
            for module, queue in outputs.items():
                undo.callback(_restore, module, vars(module).get("forward"))
                vars(module)["forward"] = partial(_stand_in, module.forward, queue)
            return self.model(self._image.beside(stream))


def _stand_in(forward: Any, queue: list[Any], /, *arguments: Any, **named: Any) -> Any:
    """Give the queued output. A shared module, such as an activation, runs again after that."""
    return queue.pop(0) if queue else forward(*arguments, **named)


def _restore(module: nn.Module, own_forward: Any) -> None:
    del module.forward
    if own_forward:
        module.forward = own_forward


def cut(model: nn.Module, readout: Readout, images: Tensor, sites: Sites | Sequence[str]) -> Cut:
    """Cut a frozen model at the named sites or at a scheme's, and check the cut on `images`."""
    calls = record(model, images[:1])
    ends = [call.node for call in calls if call.module in (readout.layers or (model,))]
    unavoidable = bottlenecks(ends)
    if not unavoidable:
        raise CasError("No gradient leads from its logits to the image. Does it detach them?")

    def carries_all(index: int) -> bool:
        return calls[index].node in unavoidable

    if isinstance(sites, str):
        chosen = propose(model, calls, sites, carries_all)  # type: ignore[arg-type]
        if len(chosen) < FEWEST_SITES:
            raise Uncuttable("fewer than three of its blocks carry all that it computes")
        if readout.layers and chosen[-1] < len(calls) / 3:  # as in HRNet, where hooks do better
            raise Uncuttable("only its first blocks carry all that it computes")
    else:
        chosen = [index for index, call in enumerate(calls) if call.name in sites]
        if sorted(calls[i].name for i in chosen) != sorted(sites):
            raise Uncuttable("a site does not run once")
    views = [view_of(model, calls[index]) for index in chosen]
    places = [(i, v) for i, v in zip(chosen, views, strict=True) if v and len(v.axes) > 2]
    if len(places) < len(chosen) or not all(map(carries_all, chosen)):
        raise Uncuttable("a site is bypassed, or gives no map or tokens")
    segments = [
        _Segment(readout, images[:1], calls, *bounds) for bounds in pairwise([None, *places, None])
    ]
    _check(nn.Sequential(*segments), _Whole(model, readout)(images), images)
    stages: list[list[nn.Module]] = [[segment] for segment in segments[1:-1]]
    names = (calls[index].name for index in chosen)
    return Cut(segments[0], dict(zip(names, [[], *stages], strict=True)), segments[-1])


def uncut(model: nn.Module, readout: Readout) -> Cut:
    """Return the whole model as one neck, without sites."""
    return Cut(nn.Identity(), {}, _Whole(model, readout))


class _Whole(nn.Module):
    def __init__(self, model: nn.Module, readout: Readout) -> None:
        super().__init__()
        self.model, self._readout = model, readout

    def forward(self, images: Tensor) -> Tensor:
        return self._readout.features(partial(self.model, images.contiguous()))


def _check(parts: nn.Module, whole: Tensor, images: Tensor) -> None:
    """Raise `Uncuttable` unless the parts give the features of the whole."""
    if whole.ndim != 2:
        raise Uncuttable("it does not pool its features")
    try:
        gap = (parts(images) - whole).norm()
    except Exception as error:  # the code between its modules may do anything with the zeros
        raise Uncuttable(f"its blocks do not run apart ({error})") from error
    if not gap <= 1e-4 * whole.norm():
        raise Uncuttable("its blocks give other features when they run apart")
