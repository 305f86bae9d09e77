"""`cas app`: serves the dashboard."""

import os
import sys
from importlib.resources import files
from pathlib import Path

import click

from cas_core.cli.options import workspace, workspace_option
from cas_core.store.workspace import checkout


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help="Default: 8501, or the next free one.")
@click.option("--host", help="The address to listen on. Default: this machine only.")
@workspace_option
def app(port: int | None, host: str | None) -> None:
    """Open the dashboard."""
    # An editable install holds a stale copy of the pages, so a checkout's own come first.
    folder = checkout() or Path(str(files("cas_dashboard") / "app.py")).parent
    command = [sys.executable, "-m", "streamlit", "run", str(folder / "app.py")]
    if port:
        command += ["--server.port", str(port)]
    if host:
        command += ["--server.address", host]
    os.execve(sys.executable, command, os.environ | {"CAS_WORKSPACE": str(workspace().path)})
