"""Runs one task: trains a model if need be, then takes its missing measurements."""

import platform
import time
import traceback
from importlib.metadata import version

from cas_core.errors import CasError
from cas_core.spec.added import KEPT_HEAD, Added
from cas_core.spec.pool import pretraining_key
from cas_core.spec.task import Outcome, Reach, Task
from cas_core.store.files import read_arrays
from cas_core.store.records import TrainingRecord
from cas_core.store.space import explain, is_full
from cas_core.store.upkeep import missing_measurements
from cas_core.training.loop import train
from cas_core.worker.loaded import Loaded, as_arrays
from cas_core.worker.machine import turn
from cas_core.worker.measure import MEASURERS
from cas_core.worker.reporting import Reporter

_PACKAGES = ("cas-dashboard", "torch", "timm", "numpy", "pillow")
_WORDS = {"screen": "every unit"}


def run_task(task: Task) -> Outcome:
    reporter = Reporter(task)
    reach: Reach = "learner"
    try:
        loaded = Loaded(task.workspace, task.study, task.learner, task.device)
        with turn(task.threads):
            if loaded.learner.record.origin != "added":
                reach = "prefix"
                with reporter.stage("backbone", "Preparing the backbone"):
                    loaded.pretrain_if_first(lambda step, steps, _: reporter.advance(step, steps))
                    _ = loaded.backbone
                reach = "learner"
            _carry_out(task, loaded, reporter)
    except Exception as error:
        return Outcome(
            failure=explain(error),
            log=traceback.format_exc(),
            reach="run" if is_full(error) else reach,
        )
    return Outcome(seconds=reporter.seconds)


def _carry_out(task: Task, loaded: Loaded, reporter: Reporter) -> None:
    folder = loaded.learner.folder
    if (added := loaded.learner.record.added) and not folder.has_weights():
        _write_head(loaded, added)
    if not folder.has_weights() or _needs_refitting(task, loaded):
        with reporter.stage("training", "Training"):
            _train(loaded, reporter)
    for what in missing_measurements(folder, task.measurements):
        words = f"Measuring {_WORDS.get(what.kind, what.kind)} on {what.images.domain}"
        if missing_measurements(folder, [what]):  # an earlier one may have brought it
            with reporter.stage(what.kind, words, what.key):
                MEASURERS[what.kind](loaded, what, reporter.advance)


def _needs_refitting(task: Task, loaded: Loaded) -> bool:
    """Its `convnet` was redone and came out otherwise, and the task would measure it anew."""
    learner = loaded.learner
    # An assessment asks for the sources' features too, and must never replace a model.
    answers = (what for what in task.measurements if what.kind == "predictions")
    return (
        pretraining_key(learner.spec, learner.fold) is not None
        and not learner.record.repaired
        and any(what.images.domain in learner.fold.sources for what in answers)
        and not learner.folder.fits(loaded.backbone.magnitude)
    )


def _write_head(loaded: Loaded, added: Added) -> None:
    """An added model's classifier, with its outputs in the order of the fold's classes."""
    path = loaded.study.folder.weights_path(str(loaded.learner.spec.weights))
    if not path.exists():
        raise CasError("Its weights are lost. Add it again with `cas add-model`.")
    stored = read_arrays(path)
    kept = KEPT_HEAD if f"{KEPT_HEAD}weight" in stored else "fc."  # as version 0.1 calls it
    head = {f"head.{name}": stored[kept + name][list(added.outputs)] for name in ("weight", "bias")}
    loaded.learner.folder.write_trained(head, {}, TrainingRecord())


def _train(loaded: Loaded, reporter: Reporter) -> None:
    learner, started = loaded.learner, time.monotonic()
    trained = train(
        learner.spec,
        loaded.backbone,
        len(learner.classes),
        loaded.training_data,
        learner.folder.checkpoint_path,
        reporter.advance,
    )
    record = TrainingRecord(
        backbone_magnitude=loaded.backbone.magnitude if learner.spec.ratio else None,
        history=trained.history,
        seconds=time.monotonic() - started,
        device=loaded.device.type,
        versions={"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    )
    learner.folder.write_trained(
        as_arrays(trained.network.own_state()), trained.diagnostics, record
    )
