"""A second device that computes on the CPU, is as strict as a GPU and counts transfers back.

It is torch's `PrivateUse1` backend, written in Python. A process can never unregister that, and
would lose CUDA to it, so `install` is only for a worker process: see `standin_worker`.
"""

import math
import os
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache, partial

import torch
from torch import Tensor

from cas_core.settings.names import DEVICE_VARIABLE
from cas_core.workers import WorkerProcess

NAME = "standin"
aten = torch.ops.aten

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# Their answer, or its shape, is read on the host.
_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_FACTORIES = (
    *(aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step),
)
_transfers = Counter()  # by operation, and the product's function that asked for it
_postponed = []


class Device:
    """What it has done, and how it is to run out of memory."""

    operations = 0
    refusals = 0
    largest_tensor = failing_operation = math.inf


class OnDevice(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            values.stride(),
            values.storage_offset(),
            dtype=values.dtype,
            device=torch.device(NAME, 0),
        )
        tensor.held = values
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held})"

    def numpy(self):
        raise TypeError(f"can't convert {NAME} tensor to numpy. Use Tensor.cpu() first.")

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, *args, **kwargs or {})


def _run(operation, *args, **kwargs):
    kind, given = operation.overloadpacket, []
    leaves = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
    if kwargs.get("device"):
        kwargs["device"] = torch.device("cpu")
    plain = _map(args, lambda x: given.append(x) or _held(x))
    named = {key: _map(x, lambda x: given.append(x) or _held(x)) for key, x in kwargs.items()}
    _refuse_mixing(kind, args, given)
    if _waits(operation, args, leaves):
        _transfers[kind.__name__, _caller()] += 1
    result = operation(*plain, **named)
    if leaves:
        return result
    if not (operation.is_view or operation._schema.is_mutable):
        _allocate(result)

    def wrap(values):
        for tensor in given if operation._schema.is_mutable else ():
            if _held(tensor) is values:
                return _reshaped(tensor)
        tensor = OnDevice(values)
        if operation.is_view:  # torch's own code asks whether two tensors share their memory
            torch._functionalize_unsafe_set(tensor, args[0])
        return tensor

    return _map(result, wrap)


def _held(tensor):
    return tensor.held if isinstance(tensor, OnDevice) else tensor


def _map(value, change):
    if isinstance(value, list | tuple):
        return type(value)([_map(each, change) for each in value])
    return change(value) if isinstance(value, Tensor) else value


def _reshaped(tensor):
    """An operation in place may have given its values another shape or layout."""
    values = _held(tensor)
    if (tensor.shape, tensor.stride()) != (values.shape, values.stride()):
        tensor.data = OnDevice(values)
    return tensor


def _refuse_mixing(kind, args, given):
    """As CUDA: the host may give only scalars, indices and what is copied."""
    strays = [x for x in given if not isinstance(x, OnDevice) and x.ndim]
    if kind in _INDEXING:
        strays = [x for x in strays if not any(x is index for index in args[1])]
    if strays and kind is not aten.copy_:
        _raise(RuntimeError(f"Expected all tensors to be on the same device, but {kind} had two."))


def _waits(operation, args, leaves):
    kind = operation.overloadpacket
    if kind in _INDEXING:
        return any(isinstance(x, OnDevice) and x.dtype == torch.bool for x in args[1])
    if kind is aten.copy_:
        # CUDA also finishes its work before an upload, unless that comes through `sent`.
        return not all(isinstance(x, OnDevice) for x in args[:2]) and _caller() != "sent"
    return (leaves and kind is aten._to_copy) or _reads_values(operation)


@cache
def _reads_values(operation):
    return bool(_WAITING & {*operation.tags})


def _caller():
    frame = sys._getframe()
    while frame.f_back and not frame.f_globals.get("__name__", "").startswith("cas_core"):
        frame = frame.f_back
    return frame.f_code.co_name


def _allocate(result):
    sizes = [0]
    _map(result, lambda values: sizes.append(values.nbytes))
    Device.operations += 1
    if max(sizes) > Device.largest_tensor or Device.operations == Device.failing_operation:
        Device.refusals += 1
        _raise(torch.OutOfMemoryError(f"{NAME} out of memory, for {max(sizes)} bytes."))


def _raise(error):
    """An error within a backward pass would abort the process, so it waits for that to end."""
    if torch._C._current_graph_task_id() == -1:
        raise error
    _postponed.append(error)


def _backward(run, *args, **kwargs):
    _postponed.clear()
    gradients = run(*args, **kwargs)
    if _postponed:
        raise _postponed.pop(0)
    return gradients


def _copy_from(source, target, non_blocking=False):
    """`torch.tensor(…, device=…)` copies with `__torch_dispatch__` switched off."""
    return _run(aten.copy_.default, target, source)


@contextmanager
def transfers():
    """Gives a Counter that holds, afterwards, the transfers within that a GPU would wait for."""
    before, made = _transfers.copy(), Counter()
    yield made
    made.update(_transfers - before)


@contextmanager
def short_of_memory(largest_tensor=math.inf, failing_operation=math.inf):
    """No tensor of more bytes can be made; or the operation with this number, from now, fails."""
    Device.largest_tensor, Device.refusals = largest_tensor, 0
    Device.failing_operation = Device.operations + failing_operation
    try:
        yield
    finally:
        Device.largest_tensor = Device.failing_operation = math.inf


@cache
def install():
    """Register the device, and have the product choose it as it would a GPU."""
    from torch.utils import backend_registration

    from cas_core.engine import device
    from cas_core.engine import feeds as shards
    from cas_core.settings import names

    class Module(backend_registration._DummyBackendModule):
        """Its random numbers are the CPU's."""

        def get_rng_state(self, *_):
            return torch.get_rng_state()

        def set_rng_state(self, state, *_):
            torch.set_rng_state(state)

        def get_amp_supported_dtype(self):
            return [torch.bfloat16, torch.float16]

        @contextmanager
        def device(self, _):
            yield

    backend_registration._setup_privateuseone_for_python_backend(NAME, Module())
    library = torch.library.Library("aten", "IMPL")
    for factory in _FACTORIES:
        library.impl(factory, partial(_run, factory), "PrivateUse1")
    library.impl("_copy_from", _copy_from, "PrivateUse1")
    torch.autograd._engine_run_backward = partial(_backward, torch.autograd._engine_run_backward)
    names._DEVICES = (NAME, *names._DEVICES)
    device._DEVICE_COUNTS = {NAME: lambda: 1} | device._DEVICE_COUNTS
    # As on CUDA, small arrays stay on the device.
    shards._room_on = lambda where: 2**20 * (where.type == NAME)
    return library  # its kernels last as long as it does


def _install():
    os.environ.pop(DEVICE_VARIABLE, None)
    install()


@contextmanager
def standin_worker():
    """A worker process whose best device is the stand-in."""
    with WorkerProcess() as worker:
        worker.submit(_install).result()
        yield worker
