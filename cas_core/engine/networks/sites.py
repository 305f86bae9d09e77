"""Finds the sites of a model whose insides are unknown, from one recorded pass.

1. Record each submodule's call, and where its output lies in the autograd graph.
2. Stages end where timm's `feature_info` says. Without it, they end before the resolution changes.
3. A stage is a run of like blocks, and a block is the largest module that holds no such run.
4. A stage's or a block's end is a site if it gives a map or tokens, and nothing bypasses it: its
   node dominates the graph from the logits back to the image.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import networkx as nx
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from cas_core.settings.names import Sites

_LOGITS = "logits"  # the root of the graphs that lead back from the output
_LISTS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_LAYERS = WeakKeyDictionary[nn.Module, int]()  # what `_layers` has counted
FEWEST_SITES = 3  # a circuit needs two links to have a shape


class Call(NamedTuple):
    """One call of a submodule. Those inside call i are `calls[calls[i].first : i]`."""

    name: str
    module: nn.Module
    first: int
    output: Any
    node: Any  # where the output's first tensor lies in the autograd graph


def first_tensor(output: Any) -> Tensor | None:
    """Return a call's stream. A block may return sizes or attention weights after it."""
    return next((leaf for leaf in tree_flatten(output)[0] if isinstance(leaf, Tensor)), None)


def with_first_tensor(output: Any, tensor: Tensor) -> Any:
    """Return a call's output with another stream in it."""
    leaves, tree = tree_flatten(output)
    leaves[next(i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor))] = tensor
    return tree_unflatten(leaves, tree)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put a model in eval mode, and give each submodule its own mode back afterwards."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def recording(model: nn.Module) -> Iterator[list[Call]]:
    """Give a list that grows by each call of `model` and of its submodules, as it ends."""
    calls: list[Call] = []
    begun: list[int] = []

    def end(name: str, module: nn.Module, inputs: Any, output: Any) -> Any:
        stream = first_tensor(output)
        if stream is not None and stream.requires_grad:
            # A copy has a node of its own, which no later change in place can bypass.
            stream = stream.clone()
            output = with_first_tensor(output, stream)
        calls.append(Call(name, module, begun.pop(), output, getattr(stream, "grad_fn", None)))
        return output

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(
                module.register_forward_pre_hook(lambda *_: begun.append(len(calls)))
            )
            hooks.enter_context(module.register_forward_hook(partial(end, name)))
        yield calls


def record(model: nn.Module, example: Tensor) -> list[Call]:
    """Return every call of one pass in eval mode. The last is the model's own."""
    with recording(model) as calls, evaluating(model), torch.enable_grad():
        model(example.detach().requires_grad_().clone())
    return calls


def outermost(calls: list[Call], first: int, last: int) -> list[int]:
    """Return those of the calls `first` to `last` that lie inside no other of them."""
    found = []
    while last >= first:
        found.append(last)
        last = calls[last].first - 1
    return found[::-1]


def graph_behind(nodes: list[Any]) -> nx.DiGraph:
    """Return the autograd nodes that these depend on, with edges that point back to the input."""
    graph, pending = nx.DiGraph(), [(_LOGITS, node) for node in nodes if node]
    while pending:
        later, node = pending.pop()
        if node not in graph:
            pending += [(node, earlier) for earlier, _ in node.next_functions if earlier]
        graph.add_edge(later, node)
    return graph


def bottlenecks(nodes: list[Any], start: Any = None) -> set[Any]:
    """Return the autograd nodes on every way back to `start`, or to a frozen model's input."""
    graph = graph_behind(nodes)
    dominators = nx.immediate_dominators(graph, _LOGITS) if graph else {}
    inputs = (node for node in graph if (node is start if start else hasattr(node, "variable")))
    found, node = set(), next(inputs, _LOGITS)
    while node is not _LOGITS:
        found.add(node)
        node = dominators[node]
    return found


class StreamShape(NamedTuple):
    """Turns a site's output into a stream (a map, or tokens row by row) and back."""

    axes: tuple[int, ...]
    order: tuple[int, ...] = ()  # of tokens that the model keeps in another

    def stream(self, output: Tensor) -> Tensor:
        """Return a site's output as a stream."""
        return (output[:, list(self.order)] if self.order else output).permute(self.axes)

    def output(self, stream: Tensor) -> Tensor:
        """Return a stream as the site's output: a copy, since what follows may work in place."""
        output = stream.permute(_inverse(self.axes))
        output = output[:, _inverse(self.order)] if self.order else output
        return output.clone(memory_format=torch.contiguous_format)


def view_of(model: nn.Module, call: Call, images: int = 1) -> StreamShape | None:
    """Return how a call's output is a stream, or None unless it is a map, tokens or a vector."""
    output = first_tensor(call.output)
    if output is None or not 2 <= output.ndim <= 4 or len(output) != images:
        return None
    if output.ndim == 2:
        return StreamShape((0, 1))
    _, first, *_, last = output.shape
    widths = {len(weight) for weight in call.module.parameters() if weight.ndim}
    if output.ndim == 3:
        if first in widths and last not in widths:  # the channels come first
            return StreamShape((0, 2, 1))
        return StreamShape((0, 1, 2), _token_order(model, call))
    if first == last:
        channels_last = "NHWC" in str(getattr(model, "output_fmt", ""))
    else:
        channels_last = first == output.shape[2]  # since images are square
    return StreamShape((0, 3, 1, 2) if channels_last else (0, 1, 2, 3))


def propose(
    model: nn.Module, calls: list[Call], scheme: Sites, allowed: Callable[[int], bool]
) -> list[int]:
    """Return the allowed calls that end the last three blocks, or the last four stages."""
    usable, listed = _usable(model, calls, allowed), _listed_stages(model, calls)
    end = listed[-1] if listed else len(calls)
    blocks: list[int] = []
    for fewest_layers in (2, 1):  # a plain stack, such as VGG, has layers in place of blocks
        ends = {i for i in _blocks(calls, len(calls) - 1, fewest_layers) if i <= end}
        blocks = _distinct(calls, list(filter(usable, sorted(ends | {*listed}))))
        if len(blocks) >= FEWEST_SITES:
            break
    if scheme == "late":
        return blocks[-3:]
    stages = _distinct(calls, list(filter(usable, listed)))
    stages = stages if len(stages) >= FEWEST_SITES else blocks
    by_shape = groupby(stages, lambda index: _shape(calls[index]))
    stages = [[*alike][-1] for _, alike in by_shape]
    if len(stages) >= FEWEST_SITES:
        return stages[-4:]
    return [blocks[i] for i in quarter_ends(len(blocks))] if blocks else []


def last_layers(model: nn.Module, calls: list[Call], allowed: Callable[[int], bool]) -> list[int]:
    """Return the last three calls with weights, for a model whose blocks give no stream."""
    layered = (index for index, call in enumerate(calls) if _layers(call.module))
    return _distinct(calls, list(filter(_usable(model, calls, allowed), layered)))[-3:]


def _usable(
    model: nn.Module, calls: list[Call], allowed: Callable[[int], bool]
) -> Callable[[int], bool]:
    runs = Counter(call.module for call in calls)

    @cache
    def usable(index: int) -> bool:
        call = calls[index]
        view = view_of(model, call) if runs[call.module] == 1 else None
        return bool(view and _positions(view, call) > 1 and allowed(index))

    return usable


def quarter_ends(depth: int) -> list[int]:
    """Return the last block of each quarter of a stack, which counts as a stage."""
    return sorted({math.ceil(depth * quarter / 4) - 1 for quarter in (1, 2, 3, 4)})


def _listed_stages(model: Any, calls: list[Call]) -> list[int]:
    """Return the calls that end timm's stages. A list that is never called ends with its item."""
    info = getattr(model, "feature_info", ())
    names = [entry["module"] + "." for entry in getattr(info, "info", info) or ()]
    ends = ([i for i, c in enumerate(calls) if f"{c.name}.".startswith(name)] for name in names)
    return sorted({found[-1] for found in ends if found})


def _blocks(calls: list[Call], within: int, fewest_layers: int) -> Iterator[int]:
    """Yield the calls inside call `within` that end a block of at least `fewest_layers`."""
    inside = outermost(calls, calls[within].first, within - 1)
    for index in inside:
        module = calls[index].module
        if _layers(module) < fewest_layers:
            continue
        if _holds_run(module, fewest_layers) or _layers(module) > _layers(calls[-1].module) / 2:
            yield from _blocks(calls, index, fewest_layers)
        # A lone layer's site lies after its normalisation and activation.
        while _layers(module) == 1 and index + 1 in inside and _completes(calls, index + 1):
            index += 1
        yield index


def _completes(calls: list[Call], index: int) -> bool:
    return not _layers(calls[index].module) and _shape(calls[index]) == _shape(calls[index - 1])


def _layers(module: nn.Module) -> int:
    """Return how many weight matrices and kernels a module holds."""
    if module not in _LAYERS:
        own = sum(weight.ndim > 1 for weight in module.parameters(recurse=False))
        _LAYERS[module] = own + sum(map(_layers, module.children()))
    return _LAYERS[module]


def _holds_run(module: nn.Module, fewest_layers: int) -> bool:
    """Return whether a module holds a list with several blocks of one type."""
    lists = (part.children() for part in module.modules() if isinstance(part, _LISTS))
    kinds = (Counter(type(x) for x in items if _layers(x) >= fewest_layers) for items in lists)
    return any(count > 1 for counts in kinds for count in counts.values())


def _distinct(calls: list[Call], indices: list[int]) -> list[int]:
    """Drop each end that no layer parts from the next, such as a stage's last block."""
    return [
        index
        for index, following in zip(indices, [*indices[1:], None], strict=False)
        if following is None
        or any(c.first > index and _layers(c.module) for c in calls[index + 1 : following + 1])
    ]


def _shape(call: Call) -> tuple[int, ...]:
    return tuple(getattr(first_tensor(call.output), "shape", ()))


def _positions(view: StreamShape, call: Call) -> int:
    shape = [_shape(call)[axis] for axis in view.axes]
    if len(shape) == 4:  # images are square, so an oblong is no map: NesT's are blocks of tokens
        return shape[2] * shape[3] if shape[2] == shape[3] else 0
    return shape[1] if len(shape) == 3 else 1


def _token_order(model: Any, call: Call) -> tuple[int, ...]:
    """Return where each token belongs. Hiera alone keeps them out of order, by window."""
    parent, _, block = call.name.rpartition(".")
    if not (hasattr(model, "reroll") and parent == "blocks"):
        return ()
    tokens = torch.arange(_shape(call)[1], device="cpu")[None, :, None]
    return tuple(model.reroll(tokens, int(block)).flatten().tolist())


def _inverse(order: tuple[int, ...]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
