"""Turns a request into the pool of models that it asks for, and the ways to measure them.

A request names lists of backbones, objectives, regularizers, ratios and seeds. A setting typed as
`KEY=A,B,C` is a sweep, which is one more list. The pool holds every combination, except that an
objective's own settings multiply only that objective's models.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import product

from cas_core.errors import CasError
from cas_core.settings.base import key_of
from cas_core.settings.measurements import Extraction, Fold
from cas_core.settings.models import Cirl, LearnerSpec, Recipe, Value
from cas_core.settings.names import choose
from cas_core.settings.objectives import OBJECTIVES, objective_label, with_objective
from cas_core.settings.presets import PRESETS, recipe_for, training_like
from cas_core.settings.requests import ExtendRequest, MeasuringRequest, RunRequest

_USUAL = LearnerSpec()
# The default pool has ERM at these ratios too, so that the r slider has somewhere to go.
_SLIDER_RATIOS = (1, 16)
# It also has this backbone, whose features carry over to new domains far better than a ResNet's.
_ROBUST_BACKBONE = "dinov2_small"
_FINETUNED_OBJECTIVES = ("erm", "cirl")  # the pair that CIRL's paper compares
_PRETRAINING_BATCH = 48  # images a step, from all sources together
# What follows the comma in 0,001 or 1,000. Nobody types a value of a sweep so.
_DIGITS_OF_ONE_NUMBER = re.compile(r"0\d")


class Sweep:
    """The one or more values that were typed for each of some settings."""

    def __init__(self, typed: Mapping[str, Value | list[Value]], known: Iterable[str]) -> None:
        known = list(known)
        self.values = {
            choose("setting", key, known): _listed(key, value) for key, value in typed.items()
        }

    @property
    def fixed(self) -> dict[str, Value]:
        """The settings that have a single value."""
        return {key: values[0] for key, values in self.values.items() if len(values) == 1}

    def points(self, keys: Collection[str]) -> list[dict[str, Value]]:
        """Return every combination of the values of those settings that are among `keys`."""
        kept = {key: values for key, values in self.values.items() if key in keys}
        return [dict(zip(kept, values, strict=True)) for values in product(*kept.values())]


def _listed(key: str, typed: Value | list[Value]) -> list[Value]:
    if isinstance(typed, list):
        if not typed:
            raise CasError(f"Give {key} at least one value.")
        return typed
    if not isinstance(typed, str) or "," not in typed:
        return [typed]
    words = [word.strip() for word in typed.strip("[]() ").removesuffix(",").split(",")]
    if any(_DIGITS_OF_ONE_NUMBER.match(word) for word in words[1:]):
        raise CasError(
            f"Bad {key} {typed!r}: commas separate the values of a sweep. "
            "Write each number as in 0.001 or 1000."
        )
    return list(words)


def learner_specs(request: RunRequest, weights: str | None = None) -> list[LearnerSpec]:
    """Return the models of one fold. `weights` is the key of the request's `--weights`."""
    if request.finetune and request.ratio:
        raise CasError("--finetune trains a network without adapters, so it takes no --ratio.")
    if request.weights and len(request.backbone) > 1:
        raise CasError("--weights holds one backbone's weights, so name only that --backbone.")
    published = {} if request.weights else PRESETS[request.preset].weights
    specs = []
    for backbone, objective, ratio in _kinds_of_model(request):
        for regularizer in request.regularizer or (_USUAL.regularizer,):
            plain = LearnerSpec(
                backbone=published.get(backbone, backbone),
                weights=weights,
                regularizer=regularizer,
                ratio=ratio,
                shuffle_labels=request.shuffle_labels,
            )
            for spec in _swept(request, plain, objective):
                specs += [spec.replace(seed=seed) for seed in request.seed or (_USUAL.seed,)]
    _refuse_unused_settings(request, {spec.objective for spec in specs})
    return list(dict.fromkeys(specs))


def pool_recipe(request: RunRequest, backbone: str) -> Recipe | None:
    """Return the recipe that a sweep's models are pooled by: the request's, less what is swept.

    Without a sweep of the recipe it is None, and each model goes by its own.
    """
    sweep = _recipe_sweep(request)
    if len(sweep.points(Recipe.model_fields)) == 1:
        return None
    return _recipe(request, backbone, sweep.fixed)


def twin_specs(request: ExtendRequest, spec: LearnerSpec) -> list[LearnerSpec]:
    """Return `spec` with each of the request's changes, or `spec` itself if there are none."""
    usual = training_like(spec.recipe, spec.backbone, finetune=spec.ratio is None)
    cirl = spec.cirl if spec.objective == "cirl" else usual.cirl
    twins = []
    for objective in request.objective or (spec.objective,):
        twin = spec
        if objective != spec.objective:
            twin = with_objective(spec, objective, usual.objective_settings)
        for ratio in request.ratio or (spec.ratio,):
            twins += _with_cirl(request, twin.replace(ratio=ratio), cirl)
    return twins


def extractions(request: MeasuringRequest, base: Extraction) -> list[Extraction]:
    """Return `base` with the request's changes: for the paper's effect, and for each other."""
    changed = base.replace(**request.extraction)
    if changed.effect != base.effect:
        raise CasError("Name another effect with --effect.")
    if changed.units != base.units:
        raise CasError("Name other units with --units.")
    # A noise floor lets each half of the images choose its own K units.
    k_max = max(changed.k_max, 2 * (request.k or 0))
    changed = changed.replace(mode=request.mode or changed.mode, k_max=k_max)
    return [changed.replace(effect=effect) for effect in dict.fromkeys(("logit", *request.effect))]


def learner_id(spec: LearnerSpec, fold: Fold, target: str | None) -> str:
    """Return a new model's id: a readable name, and 8 digits of all that determines its weights."""
    words = [re.sub(r"[/:]", "_", spec.backbone), spec.objective]  # the id is a folder's name
    words += [f"no_{module}" for module in spec.cirl.switched_off]
    if spec.regularizer != "none":
        words.append(spec.regularizer)
    if spec.shuffle_labels:
        words.append("shuffled")
    words.append(f"r{spec.ratio}" if spec.ratio else "finetuned")
    if spec.seed:
        words.append(f"s{spec.seed}")
    return "-".join([*words, key_of(spec, fold, target)[:8]])


def pretraining_id(spec: LearnerSpec, fold: Fold) -> str | None:
    """Return a key of the `convnet` that a fold trains to put this model's adapters on, if any.

    A stored model names the file itself, as `LearnerRecord.pretrained`.
    """
    if spec.backbone != "convnet" or spec.weights or not spec.ratio:
        return None
    return key_of(fold, pretraining_spec(spec.recipe, len(fold.sources)))


def pretraining_spec(recipe: Recipe, domains: int) -> LearnerSpec:
    """Return how a fold's `convnet` is trained on its sources, for adapters with this recipe."""
    whole = recipe_for("quick", "convnet", finetune=True).replace(
        preprocessing=recipe.preprocessing,
        steps=recipe.pretrain_steps,
        batch_size=max(1, _PRETRAINING_BATCH // domains),
        balance_classes=recipe.balance_classes,
    )
    return LearnerSpec(backbone="convnet", ratio=None, recipe=whole)


def _kinds_of_model(request: RunRequest) -> Iterator[tuple[str, str, int | None]]:
    """Yield each backbone, objective and ratio. Those of one backbone are adjacent."""
    named = request.backbone or request.objective or request.regularizer or request.ratio
    backbones = request.backbone or (_USUAL.backbone,)
    ratios = (None,) if request.finetune else request.ratio or (_USUAL.ratio,)
    if named:
        yield from product(backbones, request.objective or (_USUAL.objective,), ratios)
    elif request.finetune:
        yield from product(backbones, _FINETUNED_OBJECTIVES, ratios)
    else:
        yield from product(backbones, OBJECTIVES.ours, ratios)
        yield from product(backbones, (_USUAL.objective,), _SLIDER_RATIOS)
        if not request.weights:
            yield _ROBUST_BACKBONE, _USUAL.objective, _USUAL.ratio


def _recipe_sweep(request: RunRequest) -> Sweep:
    """`--recipe` takes the objectives' own settings too."""
    of_objectives = [key for objective in OBJECTIVES.values() for key in objective.settings]
    return Sweep(request.recipe, [*Recipe.model_fields, *of_objectives])


def _swept(request: RunRequest, plain: LearnerSpec, objective: str) -> Iterator[LearnerSpec]:
    """Yield a model for each point of the sweep that matters to this objective."""
    usual = PRESETS[request.preset].training(plain.backbone, request.finetune)
    keys = [*Recipe.model_fields, *OBJECTIVES.require(objective).settings]
    for point in _recipe_sweep(request).points(keys):
        spec = plain.replace(recipe=_recipe(request, plain.backbone, point))
        spec = with_objective(spec, objective, {**usual.objective_settings, **point})
        yield from _with_cirl(request, spec, usual.cirl)


def _with_cirl(
    request: RunRequest | ExtendRequest, spec: LearnerSpec, usual: Cirl
) -> list[LearnerSpec]:
    points = Sweep(request.cirl, Cirl.model_fields).points(Cirl.model_fields)
    swept = [usual.replace(**point) for point in points]  # a bad value is refused in any case
    return [spec.replace(cirl=cirl) for cirl in swept] if spec.objective == "cirl" else [spec]


def _recipe(request: RunRequest, backbone: str, changes: Mapping[str, Value]) -> Recipe:
    recipe = recipe_for(request.preset, backbone, request.finetune)
    size = request.image_size or recipe.preprocessing.size
    recipe = recipe.replace(
        preprocessing=recipe.preprocessing.replace(size=size, crop=request.crop),
        sites=request.sites or recipe.sites,
        steps=None if "epochs" in changes else recipe.steps,
    )
    return recipe.replace(**{key: changes[key] for key in changes if key in Recipe.model_fields})


def _refuse_unused_settings(request: RunRequest, objectives: set[str]) -> None:
    """One value for a built-in objective may go unused, so that one TOML file serves many runs."""
    if request.cirl and "cirl" not in objectives:
        raise CasError("--cirl changes CIRL's models, and there are none. Add --objective cirl.")
    sweep = _recipe_sweep(request)
    for key in sweep.values:
        owners = [name for name, objective in OBJECTIVES.items() if key in objective.settings]
        if not owners or objectives.intersection(owners):
            continue
        if key not in sweep.fixed or owners[0] not in OBJECTIVES.ours:
            raise CasError(
                f"{key} is a setting of {objective_label(owners[0])}, and no model has that "
                f"objective. Add --objective {owners[0]}."
            )
