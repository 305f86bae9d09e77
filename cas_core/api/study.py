"""The public API: a study's results as pandas, networkx and Plotly objects."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.models.ranking import ranking
from cas_core.analysis.models.scores import SCORES, cas_name
from cas_core.analysis.models.standings import standings, starred
from cas_core.errors import CasError
from cas_core.spec.names import choose
from cas_core.store.workspace import Workspace
from cas_core.study.labels import learner_labels
from cas_core.study.reader import StudyReader, read_study

if TYPE_CHECKING:
    import networkx as nx
    import plotly.graph_objects as go

_NO_IMAGES = "A class has no image in one of the domains."
_DIAGNOSIS = "A domain here is held out: this is a diagnosis, and no part of CAS."


def open_study(name: str, workspace: str | Path | None = None) -> "Study":
    """Open a study by its name in the workspace. Opening writes nothing."""
    return Study(name, workspace)


class Study:
    """A study's results, as they are at each call. Get one from `open_study`.

    Methods take the keywords `k`, `epsilon`, `kernel` and `effect`; each that is left out takes the
    study's default. A learner is named by its id, or by a start of it that no other has.
    """

    def __init__(self, name: str, workspace: str | Path | None = None) -> None:
        self._workspace = Workspace.find(workspace)
        self.name = read_study(self._workspace, name).name

    def __repr__(self) -> str:
        return f"<Study {self.name!r}>"

    def ranking(
        self, target: str | None = None, *, by: str = "cas", **setting: Any
    ) -> pd.DataFrame:
        """One row a learner, the best score `by` first within each pool. `target` picks folds.

        `cas` stays the paper's score: another `effect` adds its own column, and requests by it.
        """
        study = self._read()
        pools, chosen = study.pools, study.setting(**setting)
        if target is not None:
            name = study.fold(target).name
            pools = [p for f in study.folds if name in (f.name, f.target) for p in f.pools]
        by = SCORES.named(by)
        by = cas_name(chosen.effect) if by == "cas" else by
        return starred(standings(pools, chosen.replace(effect="logit"), by), study, target)

    def matrix(
        self, learner: str, first: str | None = None, second: str | None = None, **setting: Any
    ) -> pd.DataFrame:
        """S, with the classes of the first domain as rows and those of the second as columns.

        With no domains, it is the mean over all pairs of sources, in both orders.
        """
        drift = self._drift(learner, first, second, setting)
        names = drift.pair or ("one source", "another")
        rows, columns = (pd.Index(drift.learner.classes, name=name) for name in names)
        table = pd.DataFrame(drift.matrix, rows, columns, copy=True)
        table.attrs = {
            "reason": _NO_IMAGES if table.isna().any(axis=None) else None,
            "diagnosis": None if drift.is_scored else _DIAGNOSIS,
        }
        return table

    def circuit(self, learner: str, domain: str, class_name: str, **setting: Any) -> "nx.DiGraph":
        """One class's circuit. Nodes have `site`, `kind`, `number` and `effect`; edges `weight`."""
        from cas_core.circuits.graph import circuit_graph

        study = self._read()
        found = study.learner(learner)
        circuits = found.circuits(choose("domain", domain, found.domains), study.setting(**setting))
        index = found.classes.index(choose("class", class_name, found.classes))
        return circuit_graph(circuits, index)

    def ranking_figure(self, target: str | None = None, **setting: Any) -> "go.Figure":
        """Bars of CAS for the largest pool of a fold; by default, of the first fold."""
        from cas_core.figures.ranking import ranking_bars

        study = self._read()
        pool = study.fold(target or next((fold.name for fold in study.folds), "none")).pools[0]
        rows = ranking([pool], study.setting(**setting))
        labels = rows["learner"].map(learner_labels(pool.learners))
        return ranking_bars(rows.assign(label=labels), most=len(rows))

    def matrix_figure(
        self, learner: str, first: str | None = None, second: str | None = None, **setting: Any
    ) -> "go.Figure":
        """S as a heatmap, with drifting and entangled cells marked."""
        from cas_core.figures.similarity import similarity_figure

        drift = self._drift(learner, first, second, setting)
        return similarity_figure(drift, range(len(drift.matrix)))[0]

    def circuit_html(
        self, learner: str, first: str, second: str, class_name: str, **setting: Any
    ) -> str:
        """A page that needs no network: one class's circuit in two domains, and what differs."""
        from cas_core.analysis.circuits.comparison import Side, compare, finding
        from cas_core.figures.circuit_export import to_html
        from cas_core.figures.circuit_scene import Emphasis

        drift = self._drift(learner, first, second, setting)
        name = choose("class", class_name, drift.learner.classes)
        one, other = (Side(domain, name) for domain in drift.domains)
        graph = compare(drift.learner, one, other, drift.setting)
        names = self._read().unit_names.get(drift.learner.id, {})
        return to_html(graph, Emphasis(names=names), finding(graph))

    def _read(self) -> StudyReader:
        return read_study(self._workspace, self.name)

    def _drift(
        self, learner: str, first: str | None, second: str | None, setting: dict[str, Any]
    ) -> Drift:
        study = self._read()
        found = study.learner(learner)
        if first is None and second is None:
            return Drift(found, study.setting(**setting))
        if first is None or second is None:
            raise CasError("Name two domains, or none for the mean over all pairs of sources.")
        first, second = (choose("domain", name, found.domains) for name in (first, second))
        return Drift(found, study.setting(**setting), (first, second))
