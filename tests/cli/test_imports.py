"""A command that only reads is quick because of what it does not import."""

import subprocess
import sys

from cas_core import open_study

SLOW = {"torch", "streamlit", "sklearn", "networkx", "matplotlib", "pyvis", "grakel", "ot"}
SLOW |= {"scipy.stats", "scipy.optimize", "scipy.sparse", "scipy.linalg"}
SLOW |= {"plotly.basedatatypes"}
COMMANDS = """
import sys
from cas_core.cli.main import main

main(["rank", "demo", "--workspace", sys.argv[1]])
assert "scipy.special" not in sys.modules
for words in ("rank demo", "list", "runs", "matrix demo convnet-erm-r4", "backtest demo"):
    assert main([*words.split(), "--json", "--workspace", sys.argv[1]]) == 0, words
print(*sys.modules)
"""


def test_commands_that_only_read_import_no_slow_library(demo_workspace):
    open_study("demo", demo_workspace.path).ranking()  # the first one fits a temperature
    command = [sys.executable, "-c", COMMANDS, demo_workspace.path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "cas_core.ranking.table" in loaded
    assert not loaded & SLOW
