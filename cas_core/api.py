"""The public API: a study's results as pandas, networkx and Plotly objects."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic_core import to_jsonable_python

from cas_core.spec.measure import Setting
from cas_core.spec.names import choose
from cas_core.spec.orders import AddingOrder
from cas_core.store.workspace import Workspace
from cas_core.study.reader import StudyReader, read_study
from cas_core.study.standings import standings

if TYPE_CHECKING:
    import networkx as nx


def open_study(name: str, workspace: str | Path | None = None) -> "Study":
    """Open a study by its name in the workspace. Opening writes nothing."""
    found = Workspace.find(workspace)
    return Study(found, read_study(found, name).name)


def add_model(
    study: str,
    module: Any,
    sites: Sequence[str],
    *,
    name: str | None = None,
    workspace: str | Path | None = None,
    **options: Any,
) -> "Study":
    """Measure a live `torch.nn.Module` in this process, and add it to a study.

    Its units are the channels of the submodules that `sites` names. It takes normalised images and
    ends in a linear layer, and it is left unchanged. The options are those of `cas add-model`, such
    as `data` and `trained_on`.
    """
    from cas_core.jobs.live import add_live

    found = Workspace.find(workspace)
    values = to_jsonable_python(options)  # paths become text
    order = AddingOrder.parse(study=found.spelled(study), **values)
    add_live(found, order, module, sites, name or type(module).__name__)
    return Study(found, order.study)


def load_model(path: str | Path) -> Any:
    """The `torch.nn.Module` in a file from `cas export-model`, on the CPU. Nothing is downloaded.

    It gives a logit for each of its `classes`, for a batch from its `prepare(image_files)`.
    """
    from cas_core.jobs.executors import call

    return call("portable:load", Path(path))


class Study:
    """A study's results, as they are at each call. Get one from `open_study`.

    Methods take the keywords `k`, `epsilon`, `kernel` and `effect`; each that is left out takes the
    study's default. A learner is named by its id, or by a start of it that no other has.
    """

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace = workspace
        self.name = name

    def __repr__(self) -> str:
        return f"<Study {self.name!r}>"

    def ranking(
        self, target: str | None = None, *, by: str = "cas", **setting: Any
    ) -> pd.DataFrame:
        """One row a learner, the best score `by` first within each pool. `target` picks a fold."""
        study = self._read()
        pools = study.pools if target is None else study.fold(target).pools
        return standings(pools, study.setting(**setting), by)

    def matrix(self, learner: str, first: str, second: str, **setting: Any) -> pd.DataFrame:
        """S, with the classes of the first domain as rows and those of the second as columns."""
        found = self._read().learner(learner)
        first, second = (choose("domain", name, found.domains) for name in (first, second))
        table = pd.DataFrame(
            found.matrix(first, second, self._setting(setting)),
            index=pd.Index(found.classes, name=first),
            columns=pd.Index(found.classes, name=second),
            copy=True,
        )
        held_out = [name for name in (first, second) if name not in found.fold.sources]
        table.attrs = {
            "reason": "A class has no image in one of the domains."
            if table.isna().any(axis=None)
            else None,
            "diagnosis": f"{held_out[0]!r} is held out: this is a diagnosis, and no part of CAS."
            if held_out
            else None,
        }
        return table

    def circuit(self, learner: str, domain: str, class_name: str, **setting: Any) -> "nx.DiGraph":
        """One class's circuit. Nodes have `site`, `kind`, `number` and `effect`; edges `weight`."""
        from cas_core.circuits.graph import circuit_graph

        found = self._read().learner(learner)
        circuits = found.circuits(choose("domain", domain, found.domains), self._setting(setting))
        index = found.classes.index(choose("class", class_name, found.classes))
        return circuit_graph(circuits, index)

    def _read(self) -> StudyReader:
        return read_study(self._workspace, self.name)

    def _setting(self, changes: dict[str, Any]) -> Setting:
        return self._read().setting(**changes)
