"""Circuit alignment for image classifiers. Only the names in `__all__` are public."""

from cas_core.api import Study, add_model, load_model, open_study
from cas_core.errors import CasError

__all__ = ["CasError", "Study", "add_model", "load_model", "open_study"]
