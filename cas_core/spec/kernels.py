"""The kernels by name. A kernel's module, and the library behind it, load on first use."""

from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, Any

from cas_core.spec.plugins.registry import Registry


@dataclass(frozen=True)
class Kernel:
    """`code` has `similarity` and `estimated_seconds`, or names a module that does."""

    label: str
    code: Any

    def load(self) -> Any:
        return import_module(self.code) if isinstance(self.code, str) else self.code


KERNELS: Registry[Kernel] = Registry("kernel")
KernelName = Annotated[str, KERNELS]

KERNELS.register("treelet", Kernel("Treelet", "cas_core.kernels.treelet"))
KERNELS.register("random_walk", Kernel("Random walk", "cas_core.kernels.random_walk"))
KERNELS.register("transport", Kernel("Optimal transport", "cas_core.kernels.transport"))
KERNELS.register("wl", Kernel("Weisfeiler-Lehman", "cas_core.kernels.wl"))


def kernel_label(name: str) -> str:
    return KERNELS.require(name).label
