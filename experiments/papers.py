"""Each paper's claim at its own recipe, with ResNet-18 and PACS's sketches held out.

    python -m experiments.papers cirl PACS_FOLDER   # does CIRL beat ERM?
    python -m experiments.papers cas PACS_FOLDER    # does CAS order models as their accuracy does?

It trains what its table lacks and prints the answer; without a folder it only prints. Weights are
chosen on the sources' validation images, and CAS sees only those.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from cas_core.circuits.similarity import source_alignment
from cas_core.errors import Undefined
from cas_core.metrics import spearman
from cas_core.runs.plans import Wanted
from cas_core.settings.measurements import Measurement, Setting
from cas_core.settings.requests import RunRequest
from experiments import side_by_side
from experiments.one_model import carried_out, registered
from experiments.side_by_side import RESULTS, Row

# The sketches are the largest domain, so this fold has the fewest steps of training.
TARGET = "sketch"
CASES: dict[str, list[Row]] = {
    "cirl": [
        {"paper": "cirl", "objective": objective, "regularizer": "none", "seed": seed}
        for seed in (0, 1)
        for objective in ("erm", "cirl")
    ],
    "cas": [
        {"paper": "cas", "objective": objective, "regularizer": regularizer, "seed": 0}
        for regularizer in ("none", "dropout", "weight_decay")
        for objective in ("erm", "irm", "coral", "dann")
    ],
}
# The same models and measurements, at a size that a CPU takes a second or two for.
_SMALL = {
    "class_": ("dog", "house"),
    "max_per_class": 5,
    "image_size": 32,
    "recipe": {"epochs": 2, "batch_size": 4},
    "extraction": {"images_per_class": 1},
}


def request_of(case: Row, pacs: str, small: bool) -> RunRequest:
    """Return the request for one model. CIRL's paper trains every weight, and CAS's adapters."""
    request = RunRequest(
        data=pacs,
        study="papers-small" if small else "papers",
        preset="paper",
        target=TARGET,
        backbone="resnet18",
        objective=case["objective"],
        regularizer=case["regularizer"],
        seed=case["seed"],
        finetune=case["paper"] == "cirl",
        no_circuits=case["paper"] == "cirl",
    )
    return request.replace(**_SMALL) if small else request


def _is_needed(what: Measurement) -> bool:
    if what.kind == "effects":
        return what.images.domain != TARGET
    return what.kind == "predictions" and what.images.shift is None


def measure(plans: dict[tuple, tuple[str, Wanted]], case: Row) -> Row:
    """Train and score one model. Its seconds leave out any earlier, interrupted try."""
    study, wanted = plans[*case.values()]
    started = time.monotonic()
    learner = carried_out(study, wanted, tuple(filter(_is_needed, wanted.measurements)))
    row = {
        "device": learner.folder.training().device,
        "seconds": round(time.monotonic() - started),
        "source_accuracy": learner.source_accuracy(),
        "accuracy": learner.target_accuracy(),
    }
    if case["paper"] == "cas":
        row["cas"] = source_alignment(learner, Setting()).cas
    return row


def cirl_answer(rows: pd.DataFrame) -> Iterator[str]:
    """Yield each objective's accuracy, in a line."""
    for objective, seeds in rows.groupby("objective"):
        each = ", ".join(f"{accuracy:.1%}" for accuracy in seeds["accuracy"])
        mean = seeds["accuracy"].mean()
        yield f"{objective.upper()} on {TARGET}: {mean:.1%} (by seed: {each})."
    yield "The paper's figure for CIRL: 82.7%."


def cas_answer(rows: pd.DataFrame) -> Iterator[str]:
    """Yield how well CAS and source accuracy order the models, a line each."""
    lowest, highest = rows["accuracy"].min(), rows["accuracy"].max()
    yield f"Accuracy on {TARGET} runs from {lowest:.1%} to {highest:.1%}."
    for score, name in (("cas", "CAS"), ("source_accuracy", "source accuracy")):
        try:
            rho, low, high, _ = spearman(rows[score], rows["accuracy"])
            yield f"ρ for {name}: {rho:.2f} (95% interval {low:.2f} to {high:.2f})."
        except Undefined as reason:
            yield f"ρ for {name}: none. {reason}"
    yield "The paper's ρ for CAS: 0.83, over 48 models of four backbones."


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", choices=CASES)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--table", type=Path, help="default: results/gpu/papers.csv")
    parser.add_argument("--small", action="store_true", help="a rehearsal, which settles nothing")
    side_by_side.add_flags(parser)
    flags = parser.parse_args()
    if flags.small and not flags.table:
        parser.error("--small needs a --table of its own.")
    cases, table = CASES[flags.paper], flags.table or RESULTS / "gpu" / "papers.csv"
    if flags.data:
        plans = {}
        for case in cases:
            request = request_of(case, flags.data, flags.small)
            plans[*case.values()] = request.study, registered(request)
        table.parent.mkdir(parents=True, exist_ok=True)
        side_by_side.work_off(partial(measure, plans), cases, table, flags)

    rows = pd.DataFrame(cases).merge(side_by_side.read_table(table)) if table.exists() else []
    print(f"{len(rows)} of {len(cases)} models are done.")
    if flags.small:
        print("They are shrunken, so these figures say nothing of the paper's claim.")
    if len(rows):
        answer = cirl_answer if flags.paper == "cirl" else cas_answer
        print(*answer(rows), sep="\n")


if __name__ == "__main__":
    main()
