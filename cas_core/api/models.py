"""PyTorch modules, into a study and out of it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from cas_core.api.study import Study
from cas_core.spec.plugins.factories import read_factory
from cas_core.spec.requests.adding import AddingRequest
from cas_core.store.workspace import Workspace


def add_model(
    study: str,
    module: Any,
    sites: Sequence[str],
    *,
    name: str | None = None,
    workspace: str | Path | None = None,
    **options: Any,
) -> Study:
    """Measure a live `torch.nn.Module` in this process, and add it to a study.

    Its units are the channels of the submodules that `sites` names. It takes normalised images and
    ends in a linear layer, and it is left unchanged. The options are those of `cas add-model`, such
    as `data` and `trained_on`.
    """
    from cas_core.jobs.live import add_live

    found = Workspace.find(workspace)
    values = to_jsonable_python(options)  # paths become text
    request = AddingRequest.parse(study=found.spelled(study), **values)
    add_live(found, request, module, sites, name or type(module).__name__)
    return Study(request.study, found.path)


def load_model(path: str | Path, factory: str | Callable[[], Any] | None = None) -> Any:
    """The `torch.nn.Module` in a file from `cas export-model`, on the CPU. Nothing is downloaded.

    It gives a logit for each of its `classes`, for a batch from its `prepare(image_files)`.
    A model that was added with `--factory` needs it here too: FILE.py:FUNCTION, or the function.
    """
    from cas_core.jobs.execution.executors import call

    given = read_factory(factory) if isinstance(factory, str) else factory
    return call("portable:load", Path(path), given)
