"""Why it fails: the methods of `Study` about one model's circuits."""

from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from cas_core.analysis.classes.drift import Drift
from cas_core.api.reading import Opened, domain_of
from cas_core.errors import CasError, Undefined
from cas_core.spec.names import UNITS, Units, choose
from cas_core.spec.requests.training import ExtendRequest
from cas_core.study.learner import Learner
from cas_core.study.reader import StudyReader

if TYPE_CHECKING:
    import networkx as nx
    import plotly.graph_objects as go

_NO_IMAGES = "A class has no image in one of the domains."
_DIAGNOSIS = "A domain here is held out: this is a diagnosis, and no part of CAS."


class Circuits(Opened):
    def matrix(
        self,
        learner: str,
        first: str | None = None,
        second: str | None = None,
        *,
        units: str = "adapter",
        **setting: Any,
    ) -> pd.DataFrame:
        """S: how like each class's circuit in one domain is to each class's in another.

        Parameters
        ----------
        learner : str
            The model.
        first, second : str, optional
            The domains of the rows and of the columns. With neither, the mean over all pairs of
            sources, in both orders.
        units : {"adapter", "backbone"}
            Whose units the circuits are made of. A model without adapters has only its backbone's.
        **setting
            `k`, `epsilon`, `kernel` and `effect`.

        Returns
        -------
        pandas.DataFrame, shape (classes, classes)
            Values from 0 to 1. A class's drift is 1 minus its cell on the diagonal.

        Examples
        --------
        >>> open_study("demo").matrix("convnet-erm-r4", "printed", "handwritten")
        """
        with self._reading() as study:
            drift = _drift(study, _model(study, learner, units), first, second, setting)
            names = drift.pair or ("one source", "another")
            rows, columns = (pd.Index(drift.learner.classes, name=name) for name in names)
            table = pd.DataFrame(drift.matrix, rows, columns, copy=True)
        table.attrs = {
            "reason": _NO_IMAGES if table.isna().any(axis=None) else None,
            "diagnosis": None if drift.is_scored else _DIAGNOSIS,
        }
        return table

    def matrix_figure(
        self,
        learner: str,
        first: str | None = None,
        second: str | None = None,
        *,
        units: str = "adapter",
        **setting: Any,
    ) -> "go.Figure":
        """`matrix` as a heatmap, with drifting and entangled cells marked.

        Parameters
        ----------
        learner, first, second, units, **setting
            As for `matrix`.

        Returns
        -------
        plotly.graph_objects.Figure

        Examples
        --------
        >>> figure = open_study("demo").matrix_figure("convnet-erm-r4", "printed", "street")
        """
        from cas_core.figures.similarity import similarity_figure

        with self._reading() as study:
            drift = _drift(study, _model(study, learner, units), first, second, setting)
            return similarity_figure(drift, range(len(drift.matrix)))[0]

    def circuit(
        self, learner: str, domain: str, class_name: str, *, units: str = "adapter", **setting: Any
    ) -> "nx.DiGraph":
        """One class's circuit in one domain.

        Parameters
        ----------
        learner, domain, class_name : str
            The model, and where to look.
        units : {"adapter", "backbone"}
            As for `matrix`.
        **setting
            `k`, `epsilon` and `effect`.

        Returns
        -------
        networkx.DiGraph
            Nodes have `site`, `kind`, `number` and `effect`; edges have `weight`.

        Examples
        --------
        >>> graph = open_study("demo").circuit("convnet-erm-r4", "printed", "digit 3", k=5)
        >>> dict(graph.nodes(data="effect"))
        """
        from cas_core.circuits.graph import circuit_graph

        with self._reading() as study:
            found = _model(study, learner, units)
            circuits = found.circuits(domain_of(found, domain), study.setting(**setting))
        index = found.classes.index(choose("class", class_name, found.classes))
        return circuit_graph(circuits, index)

    def circuit_html(
        self,
        learner: str,
        first: str,
        second: str,
        class_name: str,
        *,
        units: str = "adapter",
        **setting: Any,
    ) -> str:
        """One class's circuit in two domains, and what differs.

        Parameters
        ----------
        learner, first, second, class_name : str
            The model, the two domains and the class.
        units : {"adapter", "backbone"}
            As for `matrix`.
        **setting
            `k`, `epsilon` and `effect`.

        Returns
        -------
        str
            A whole HTML page, which needs no network.

        Examples
        --------
        >>> study = open_study("demo")
        >>> page = study.circuit_html("convnet-erm-r4", "printed", "street", "digit 3")
        >>> Path("circuit.html").write_text(page, encoding="utf-8")
        """
        from cas_core.analysis.circuits.comparison import Side, compare, finding
        from cas_core.analysis.circuits.key_units import key_units
        from cas_core.figures.circuit_export import to_html
        from cas_core.figures.circuit_scene import Emphasis

        with self._reading() as study:
            drift = _drift(study, _model(study, learner, units), first, second, setting)
            name = choose("class", class_name, drift.learner.classes)
            one, other = (Side(domain, name) for domain in drift.domains)
            graph = compare(drift.learner, one, other, drift.setting)
            key = key_units(drift.learner, one, other, drift.setting)
        names = study.unit_names.get(drift.learner.id, {})
        return to_html(graph, Emphasis(names=names), finding(graph), key)


def _model(study: StudyReader, learner: str, units: str) -> Learner:
    found = study.learner(learner).with_units(cast(Units, choose("kind of units", units, UNITS)))
    if found.adapter_view and not found.effects:
        request = ExtendRequest(study=study.name, learner=(found.id,), units="backbone")
        remedy = "" if study.is_abridged else f" Run `{request.command()}`."
        raise Undefined(f"The backbone's circuits of {found.id} have not been measured.{remedy}")
    return found


def _drift(
    study: StudyReader,
    found: Learner,
    first: str | None,
    second: str | None,
    setting: dict[str, Any],
) -> Drift:
    if first is None and second is None:
        return Drift(found, study.setting(**setting))
    if first is None or second is None:
        raise CasError("Name two domains, or none for the mean over all pairs of sources.")
    pair = domain_of(found, first), domain_of(found, second)
    return Drift(found, study.setting(**setting), pair)
