"""Starts a run in a process of its own, which outlives the dashboard and the terminal."""

import os
import pickle
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from cas_core.errors import CasError
from cas_core.jobs.execution.runner import Runner, new_run, requests_of
from cas_core.jobs.execution.status import RunStatus
from cas_core.spec.plugins.shipping import Shipment
from cas_core.spec.requests.base import Request
from cas_core.spec.requests.shipped import DemoRequest
from cas_core.store.run_folder import RunFolder
from cas_core.store.workspace import Workspace


def start_run(workspace: Workspace, *requests: Request) -> RunFolder:
    """Returns at once; `runs_of` tells how the run is doing. It waits its turn at the study."""
    folder = new_run(workspace, requests)
    with folder.log_path.open("wb") as log, TemporaryFile() as plugins:
        # They go by standard input, and not by the run's record, which must never load code.
        pickle.dump(Shipment.packed(), plugins)
        plugins.seek(0)
        process = subprocess.Popen(
            # -P keeps the working directory, which may hold a stranger's files, out of imports.
            [sys.executable, "-P", "-m", __name__, workspace.path, folder.path],
            stdin=plugins,
            stdout=log,
            stderr=log,
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            start_new_session=True,
            # Windows has no sessions. There, a hidden console of its own sets the process free.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
    return folder


def resume(workspace: Workspace, run: RunStatus) -> RunFolder:
    """Give a run's requests again. What it finished is skipped, and what failed is tried again."""
    return start_run(workspace, *requests_of(run.record))


if __name__ == "__main__":
    pickle.load(sys.stdin.buffer).unpack()
    workspace, folder = Workspace(Path(sys.argv[1])), RunFolder(Path(sys.argv[2]))
    if isinstance(requests_of(folder.record())[0], DemoRequest) and hasattr(os, "nice"):
        os.nice(10)  # it builds while its user looks at something else
    try:
        Runner(workspace, folder, say=partial(print, flush=True)).run(queue=True)
    except CasError as error:
        sys.exit(str(error))
