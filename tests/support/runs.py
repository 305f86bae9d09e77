"""The smallest real run that goes through every stage, and ways to watch it."""

import time

from cas_core.settings.requests import RunRequest

PATIENCE = 240


def tiny_request(data, **changes):
    """Pretraining, two models, their predictions and their effect tables."""
    request = RunRequest(
        data=str(data),
        study="s",
        target=("c",),
        backbone=("convnet",),
        objective=("erm", "coral"),
        device="cpu",
        recipe={"steps": 5, "pretrain_steps": 2, "batch_size": 2},
        extraction={"images_per_class": 2, "k_max": 4},
    )
    return request.replace(**changes)


def results(workspace, study="s"):
    """The bytes of every weight and measurement."""
    folder = workspace.study(study).path
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*.safetensors")}


def stamps(folder, pattern="*"):
    return {path: path.stat().st_mtime_ns for path in folder.rglob(pattern) if path.is_file()}


def eventually(condition, seconds=PATIENCE, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(pause)
    return found
