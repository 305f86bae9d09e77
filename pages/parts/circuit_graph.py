"""The circuit graph in a page. Its zoom survives reruns, and a click on a unit reaches Python."""

from collections.abc import Callable

import networkx as nx
import streamlit as st

from cas_core.circuits.comparison import KeyUnits
from cas_core.circuits.crops import Portrait, portraits
from cas_core.circuits.drawing import (
    Emphasis,
    library_path,
    portrait_data,
    scene,
    subject_of,
    view_script,
    view_style,
)
from pages.parts.charts import LOADER, served
from pages.parts.selection import Selection

_MOUNT = """
export default async function ({ parentElement, data, setTriggerValue }) {
  parentElement.latest = { data, setTriggerValue };
  await loaded(data.library);
  const view = (parentElement.view ??= new CircuitView(parentElement, (unit) => {
    view.show({ ...view.scene, selected: unit });
    parentElement.latest.setTriggerValue("click", { unit });
  }));
  view.root.style.height = `${parentElement.latest.data.height}px`;
  view.show(parentElement.latest.data.scene);
  globalThis.casGraph = view;
  if (globalThis.casPortraits) view.adorn(casPortraits);
}
"""
# Either component may be drawn first.
_ADORN = """
export default function ({ data }) {
  globalThis.casPortraits = data;
  globalThis.casGraph?.adorn(data);
}
"""

_SCRIPT, _STYLE = LOADER + view_script() + _MOUNT, view_style()


def circuit_graph(
    graph: nx.DiGraph,
    emphasis: Emphasis,
    units: KeyUnits | None = None,
    *,
    key: str,
    height: int = 420,
    on_click: Callable[[str | None], None] = lambda unit: None,
) -> None:
    """Draw a diff. `on_click` gets the unit, or None for the background, before the next run."""
    drawn = scene(graph, emphasis, units)
    st.components.v2.component("circuit_graph", js=_SCRIPT, css=_STYLE)(
        key=key,
        data={"scene": drawn, "height": height, "library": served(library_path())},
        height=height,
        on_click_change=lambda: on_click(st.session_state[key]["click"]["unit"]),
    )


def key_portraits(chosen: Selection, units: KeyUnits) -> dict[str, Portrait]:
    return portraits(chosen.study, chosen.learner, list(units.effects), chosen.cls)


def send_portraits(chosen: Selection, graph: nx.DiGraph, units: KeyUnits) -> None:
    """Give the page's graph its pictures. Call it last, since a worker may have to start."""
    data = {"subject": subject_of(graph), "portraits": portrait_data(key_portraits(chosen, units))}
    st.components.v2.component("portraits", js=_ADORN)(key="portraits", data=data, height=1)
