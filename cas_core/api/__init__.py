"""The public API, which `cas_core` exports."""

from cas_core.api.models import add_model, load_model
from cas_core.api.study import Study, open_study, run

__all__ = ["Study", "add_model", "load_model", "open_study", "run"]
