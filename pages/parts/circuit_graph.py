"""The circuit graph in a page. Its zoom survives reruns, and a click on a unit reaches Python."""

from collections.abc import Callable

import networkx as nx
import streamlit as st

from cas_core.figures.circuit_scene import Emphasis, library_script, scene, view_script, view_style

_MOUNT = """
export default async function ({ parentElement, data, setTriggerValue }) {
  parentElement.latest = { data, setTriggerValue };
  while (!globalThis.vis?.Network) await new Promise(requestAnimationFrame);
  const view = (parentElement.view ??= new CircuitView(parentElement, (unit) => {
    view.show({ ...view.scene, selected: unit });
    parentElement.latest.setTriggerValue("click", { unit });
  }));
  view.root.style.height = `${parentElement.latest.data.height}px`;
  view.show(parentElement.latest.data.scene);
}
"""

# A component's script is sent with each change of its data. The library is one of its own, which
# never changes, so the browser receives it once.
_library = st.components.v2.component(
    "vis_network", js=f"{library_script()}\nexport default () => {{}};"
)
_graph = st.components.v2.component("circuit_graph", js=view_script() + _MOUNT, css=view_style())


def circuit_graph(
    graph: nx.DiGraph,
    emphasis: Emphasis,
    *,
    key: str,
    height: int = 420,
    on_click: Callable[[str | None], None] = lambda unit: None,
) -> None:
    """Draw a diff. `on_click` gets the unit, or None for the background, before the next run."""
    with st.container(gap=None):
        _library(key=f"{key}_library")
        _graph(
            key=key,
            data={"scene": scene(graph, emphasis), "height": height},
            height=height,
            on_click_change=lambda: on_click(st.session_state[key]["click"]["unit"]),
        )
