"""One pass through any module, recorded: which submodules ran, and which of them carry it all."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import networkx as nx
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

_LOGITS = "logits"


class Call(NamedTuple):
    """Calls are listed as they end, so those inside call i are `calls[calls[i].first : i]`."""

    name: str
    module: nn.Module
    first: int
    output: Any
    node: Any  # where the output's first tensor lies in the autograd graph


def first_tensor(output: Any) -> Tensor | None:
    """A block may return sizes or attention weights after its stream."""
    return next((leaf for leaf in tree_flatten(output)[0] if isinstance(leaf, Tensor)), None)


def with_first_tensor(output: Any, tensor: Tensor) -> Any:
    leaves, tree = tree_flatten(output)
    leaves[next(i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor))] = tensor
    return tree_unflatten(leaves, tree)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, after which each submodule has the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def recording(model: nn.Module) -> Iterator[list[Call]]:
    """A list that grows by each call of `model` and of its submodules."""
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
    """Every call in eval mode. The last is the model's own."""
    with recording(model) as calls, evaluating(model), torch.enable_grad():
        model(example.detach().requires_grad_().clone())
    return calls


def outermost(calls: list[Call], first: int, last: int) -> list[int]:
    """Those of the calls `first` to `last` that lie inside no other of them."""
    found = []
    while last >= first:
        found.append(last)
        last = calls[last].first - 1
    return found[::-1]


def graph_behind(nodes: list[Any]) -> nx.DiGraph:
    """The autograd nodes that these depend on, with edges that point back from `_LOGITS`."""
    graph, pending = nx.DiGraph(), [(_LOGITS, node) for node in nodes if node]
    while pending:
        later, node = pending.pop()
        if node not in graph:
            pending += [(node, earlier) for earlier, _ in node.next_functions if earlier]
        graph.add_edge(later, node)
    return graph


def bottlenecks(nodes: list[Any], start: Any = None) -> set[Any]:
    """The autograd nodes on every way back from these to `start`, or to a frozen model's input."""
    graph = graph_behind(nodes)
    dominators = nx.immediate_dominators(graph, _LOGITS) if graph else {}
    inputs = (node for node in graph if (node is start if start else hasattr(node, "variable")))
    found, node = set(), next(inputs, _LOGITS)
    while node is not _LOGITS:
        found.add(node)
        node = dominators[node]
    return found
