"""A circuit diff as a file. GraphML and JSON hold every edge; HTML holds the picture."""

import html
import json
from collections.abc import Mapping

import networkx as nx

from cas_core.analysis.circuits.key_units import KeyUnits
from cas_core.figures.circuit_scene import Emphasis, library_script, scene, view_script, view_style
from cas_core.jobs.crops import Portrait

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline';
  img-src data:">
<title>{title}</title>
<style>
body {{ max-width: 1100px; margin: 20px auto; padding: 0 20px; font: 15px system-ui, sans-serif; }}
h1 {{ font-size: 19px; }}
main {{ height: max(520px, 100vh - 150px); }}
{style}
</style>
<h1>{title}</h1>
<p>{setting}</p>
<main></main>
<script>{library}</script>
<script>
{view}
const view = new CircuitView(document.querySelector("main"), (selected) =>
  view.show({{ ...view.scene, selected }}),
);
view.show({scene});
</script>
</html>
"""


def to_graphml(graph: nx.DiGraph, names: Mapping[str, str]) -> str:
    return "\n".join(nx.generate_graphml(_named(graph, names)))


def to_json(graph: nx.DiGraph, names: Mapping[str, str]) -> str:
    """networkx's node-link format."""
    return json.dumps(nx.node_link_data(_named(graph, names), edges="edges"), ensure_ascii=False)


def to_html(
    graph: nx.DiGraph,
    emphasis: Emphasis,
    title: str,
    key: KeyUnits | None = None,
    portraits: Mapping[str, Portrait] | None = None,
) -> str:
    """One file that asks no host for anything."""
    setting = "{learner} at K = {k}, ε = {epsilon:g}".format_map(graph.graph)
    return _PAGE.format(
        title=html.escape(title),
        setting=html.escape(setting),
        style=view_style(),
        library=library_script(),
        view=view_script(),
        # A name could otherwise close the script.
        scene=json.dumps(scene(graph, emphasis, key, portraits)).replace("<", "\\u003c"),
    )


def _named(graph: nx.DiGraph, names: Mapping[str, str]) -> nx.DiGraph:
    copy = graph.copy()
    nx.set_node_attributes(copy, dict(names), "name")
    return copy
