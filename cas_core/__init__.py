"""Circuit alignment for image classifiers. Only the names in `__all__` are public."""

from cas_core.analysis.models.plugged import register_score
from cas_core.api import Study, add_model, load_model, open_study, run
from cas_core.errors import CasError
from cas_core.kernels.plugged import register_kernel
from cas_core.spec.objectives import register_objective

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
