"""Circuit alignment for image classifiers. Only the names in `__all__` are public.

Each is imported when it is first used. Every worker imports this package, and should not pay for
the libraries that draw and compare.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cas_core.api import Study, add_model, load_model, open_study, run
    from cas_core.circuits.kernels.registry import register_kernel
    from cas_core.errors import CasError
    from cas_core.ranking.plugins import register_score
    from cas_core.settings.objectives import register_objective

__all__ = [
    "CasError",
    "Study",
    "add_model",
    "load_model",
    "open_study",
    "register_kernel",
    "register_objective",
    "register_score",
    "run",
]

_OUTSIDE_THE_API = {
    "CasError": "errors",
    "register_kernel": "circuits.kernels.registry",
    "register_objective": "settings.objectives",
    "register_score": "ranking.plugins",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_OUTSIDE_THE_API.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
