"""Starts a run in a process of its own, which outlives the dashboard and the terminal."""

import subprocess
import sys
import threading
from pathlib import Path

from cas_core.jobs.runner import Runner, new_run
from cas_core.spec.orders import Order
from cas_core.store.run_folder import RunFolder
from cas_core.store.workspace import Workspace


def start_run(workspace: Workspace, *orders: Order) -> RunFolder:
    """Returns at once; `runs_of` tells how the run is doing."""
    folder = new_run(workspace, orders)
    with folder.log_path.open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, workspace.path, folder.path],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
    return folder


if __name__ == "__main__":
    Runner(Workspace(Path(sys.argv[1])), RunFolder(Path(sys.argv[2])), warn=print).run()
