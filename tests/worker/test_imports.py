import subprocess
import sys

# import-linter sees neither a package's own `__init__` nor what is imported by name.
EVERY_MODULE = """
import importlib, pkgutil, sys

for part in ("training", "extraction", "worker"):
    package = importlib.import_module(f"cas_core.{part}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
print(*sys.modules)
"""


def test_a_worker_imports_nothing_that_draws_or_compares():
    done = subprocess.run([sys.executable, "-c", EVERY_MODULE], capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert {"cas_core.worker.task", "cas_core.training.objectives.cirl"} <= loaded, done.stderr
    assert not loaded & {"plotly", "pyvis", "streamlit", "grakel", "ot"}
