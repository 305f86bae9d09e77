"""The circuit graph in a page. Its zoom survives reruns, and a click on a unit reaches Python."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from cas_core.circuits.drawing import library_path, view_script, view_style
from pages.parts.charts import LOADER, served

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
}
"""
_SCRIPT, _STYLE = LOADER + view_script() + _MOUNT, view_style()
_KEY = "graph"


def circuit_graph(
    scene: dict[str, Any], height: int, on_click: Callable[[str | None], None] = lambda unit: None
) -> None:
    """Draw a scene. `on_click` gets the unit, or None for the background, before the next run."""
    st.components.v2.component("circuit_graph", js=_SCRIPT, css=_STYLE)(
        key=_KEY,
        data={"scene": scene, "height": height, "library": served(library_path())},
        height=height,
        on_click_change=lambda: on_click(st.session_state[_KEY]["click"]["unit"]),
    )
