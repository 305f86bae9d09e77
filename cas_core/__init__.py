"""Circuit alignment for image classifiers. Only the names in `__all__` are public."""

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
