"""`cas` in real processes that can be killed, forked from one that has imported torch once."""

import multiprocessing
import os
import shlex
import signal
import sys
from contextlib import suppress

import psutil

from tests.support.runs import PATIENCE, eventually

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["cas_core.cli.commands", "cas_core.engine.worker", "torch._dynamo"])


class Forked:
    """A command in a process group of its own. It dies just before its `fatal_rename`th rename."""

    def __init__(self, workspace, request, fatal_rename=0):
        workspace.path.mkdir(parents=True, exist_ok=True)
        self._output = workspace.path / "output.txt"
        self._renames = _SERVER.Value("i", 0, lock=False)
        words = [*shlex.split(request.command())[1:], "--workspace", str(workspace.path)]
        self._process = _SERVER.Process(
            target=_cas, args=(words, self._output, self._renames, fatal_rename)
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def renames(self):
        """Every file is written by one, so they count how far a run is, however busy the CPU."""
        return self._renames.value

    @property
    def output(self):
        return self._output.read_text()

    def is_running(self):
        return self._process.is_alive()

    def workers(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children()
        return []

    def wait(self, seconds=PATIENCE):
        """The exit status, once every process of the group has ended."""
        try:
            self._process.join(seconds)
            eventually(lambda: not self._group(), seconds)
        finally:
            if self._group():
                os.killpg(self.pid, signal.SIGKILL)
        return self._process.exitcode

    def _group(self):
        alive = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) == self.pid and process.status() != "zombie":
                    alive.append(process)
        return alive


def _cas(words, output, renames, fatal_rename):
    import torch

    from cas_core.cli.main import main
    from cas_core.engine.training import loop

    def count(event, _):
        if event == "os.rename":
            renames.value += 1
            if renames.value == fatal_rename:
                os.killpg(0, signal.SIGKILL)

    os.setsid()
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with output.open("w") as file:
        os.dup2(file.fileno(), 2)
    fork = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda method: fork
    loop.SECONDS_BETWEEN_SAVES = 0
    sys.addaudithook(count)
    sys.exit(main(words))
