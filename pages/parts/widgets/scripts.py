"""Large scripts that installed packages bundle, served by this server as files.

Inside a component's own script, one would be copied and hashed again on every run.
"""

from functools import cache
from pathlib import Path

from streamlit.components.v1 import declare_component

# Defines `loaded(url)`, which a component awaits before it uses a library.
LOADER = """
const loaded = (src) => ((globalThis.casScripts ??= {})[src] ??= new Promise((onload, onerror) =>
  document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }))
));
"""


@cache
def served(script: Path) -> str:
    """The script's relative URL. Declaring a component is how Streamlit serves a folder."""
    folder = declare_component(script.name.partition(".")[0], path=script.parent)
    return f"component/{folder.name}/{script.name}"
