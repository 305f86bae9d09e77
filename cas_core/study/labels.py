"""Short names for models: only what tells them apart."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from cas_core.spec.learner import LearnerSpec
from cas_core.spec.objectives import OWNED, objective_label, own_settings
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
    """A distinct label for each model's id, such as `IRM · resnet50 · irm_weight = 10`."""
    ours = [each for each in learners if not each.record.added]
    varying = [detail for detail in _DETAILS if len(set(map(detail, ours))) > 1]
    plain = {
        each.id: (objective_label(each.spec.objective), *(part(each) for part in varying))
        for each in ours
    }
    swept = _swept(ours, plain)
    labels = {
        each.id: each.record.added.name
        if each.record.added
        else " · ".join(filter(None, [*plain[each.id], *_values(each.spec, swept)]))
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


def _swept(learners: Sequence[Learner], plain: dict[str, tuple[str, ...]]) -> set[str]:
    """The settings in which models differ that are otherwise alike."""
    alike: dict[tuple[str, ...], set[LearnerSpec]] = defaultdict(set)
    for each in learners:
        alike[plain[each.id]].add(each.spec)
    swept: set[str] = set()
    for specs in (specs for specs in alike.values() if len(specs) > 1):
        first, *others = map(_settings, specs)
        swept.update(key for x in others for key in first | x if first.get(key) != x.get(key))
    return swept


def _values(spec: LearnerSpec, keys: set[str]) -> list[str]:
    return [
        f"{key} = {value:g}" if isinstance(value, float) else f"{key} = {value}"
        for key, value in (_settings(spec).items() if keys else ())
        if key in keys
    ]


def _settings(spec: LearnerSpec) -> dict[str, Any]:
    """Those that bear on its training."""
    recipe, preprocessing = spec.recipe, spec.recipe.preprocessing
    unused = {"preprocessing", "epochs" if recipe.steps else "steps", *OWNED}
    return {
        **own_settings(spec),
        **({"code": spec.plugin.version[:6]} if spec.plugin else {}),
        **{key: value for key, value in recipe if key not in unused},
        "image_size": preprocessing.size,
        "crop": preprocessing.crop,
    }
