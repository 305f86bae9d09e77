"""Short names for learners: only what tells them apart."""

from collections import Counter
from collections.abc import Callable, Sequence

from cas_core.spec.learner import LearnerSpec
from cas_core.spec.names import objective_label
from cas_core.study.learner import Learner

_USUAL_RATIO = LearnerSpec().ratio


def _modules(learner: Learner) -> str:
    cirl = learner.spec.cirl
    off = cirl.switched_off
    return f"no {', '.join(off)}" if off else ""


_DETAILS: tuple[Callable[[Learner], str], ...] = (
    lambda x: x.spec.backbone,
    lambda x: "" if x.spec.regularizer == "none" else x.spec.regularizer.replace("_", " "),
    lambda x: {None: "fine-tuned", _USUAL_RATIO: ""}.get(x.spec.ratio, f"r = {x.spec.ratio}"),
    lambda x: f"seed {x.spec.seed}",
    _modules,
    lambda x: "shuffled labels" if x.spec.shuffle_labels else "",
)


def learner_labels(learners: Sequence[Learner]) -> dict[str, str]:
    """A distinct label for each learner's id, such as `CORAL · resnet50 · dropout`."""
    ours = [each for each in learners if not each.record.added]
    varying = [detail for detail in _DETAILS if len(set(map(detail, ours))) > 1]
    labels = {
        each.id: each.record.added.name
        if each.record.added
        else " · ".join(
            filter(None, [objective_label(each.spec.objective), *(part(each) for part in varying)])
        )
        for each in learners
    }
    for each in learners:
        if made := each.record.repaired:
            taught = f" with {made.labels} label{'s' * (made.labels > 1)}" * bool(made.labels)
            labels[each.id] += f", repaired on {made.domain}{taught}"
    uses = Counter(labels.values())
    return {
        key: label if uses[label] == 1 else f"{label} · {key.rpartition('-')[2]}"
        for key, label in labels.items()
    }
