"""PyTorch modules, into a study and out of it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cas_core.api.study import Study
from cas_core.api.working import as_flags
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

    Parameters
    ----------
    study : str
        The study's name. With `data`, this starts it.
    module : torch.nn.Module
        It takes normalised images and ends in a linear layer. It is left unchanged.
    sites : list of str
        The submodules whose channels are its units.
    name : str, optional
        What to call it. By default, its class's name.
    workspace : str or Path, optional
        Where studies are kept. By default, where the `cas` command keeps them.
    **options
        The flags of `cas add-model`, such as `data` and `trained_on`.

    Returns
    -------
    Study

    Examples
    --------
    >>> study = add_model("mine", resnet, ["layer3", "layer4"], data="images", target="sketch")
    >>> study.ranking()
    """
    from cas_core.jobs.live import add_live

    found = Workspace.find(workspace)
    request = AddingRequest.parse(study=found.spelled(study), **as_flags(options))
    add_live(found, request, module, sites, name or type(module).__name__)
    return Study(request.study, found.path)


def load_model(path: str | Path, factory: str | Callable[[], Any] | None = None) -> Any:
    """The `torch.nn.Module` in a file from `cas export-model`, on the CPU. Nothing is downloaded.

    Parameters
    ----------
    path : str or Path
        The file.
    factory : str or callable, optional
        For a model that was added with `--factory`: "FILE.py:FUNCTION", or the function.

    Returns
    -------
    torch.nn.Module
        It gives a logit for each of its `classes`, for a batch from its `prepare(image_files)`.

    Examples
    --------
    >>> model = load_model("model.safetensors")
    >>> model.classes[model(model.prepare(["picture.png"]))[0].argmax()]
    """
    from cas_core.jobs.execution.executors import call

    given = read_factory(factory) if isinstance(factory, str) else factory
    return call("portable:load", Path(path), given)
