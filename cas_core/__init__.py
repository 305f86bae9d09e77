"""Circuit alignment for image classifiers. Only the names in `__all__` are public."""

from cas_core.api import Study, open_study
from cas_core.errors import CasError

__all__ = ["CasError", "Study", "open_study"]
