"""A run's requests, as a command and as a TOML file."""

from collections.abc import Sequence

import streamlit as st

from cas_core.spec.config import as_config
from cas_core.spec.requests.base import Request
from cas_core.store.run_folder import RunFolder
from pages.parts.widgets.text import note

_DOWNLOAD = ":material/download:"


def equivalents(requests: Sequence[Request]) -> None:
    command, config = st.tabs(["Command", "TOML file"])
    for number, request in enumerate(requests):
        command.code(request.command(), language=None, wrap_lines=True)
        with config:
            text, name = as_config(request), f"{request.verb}.toml"
            st.code(text, language="toml", wrap_lines=True)
            with st.container(horizontal=True, vertical_alignment="center"):
                st.download_button(
                    "Download", text, name, key=f"toml-{number}", on_click="ignore", icon=_DOWNLOAD
                )
                note("Then run <code>cas {} --config {}</code>.", request.verb, name)


def show(run: RunFolder) -> None:
    """Turn the page to a run. Call it from a callback."""
    params = st.query_params.to_dict() if st.query_params.get("study") == run.study else {}
    st.query_params.from_dict(params | {"view": "Progress", "study": run.study, "run": run.id})
