"""From a request to the models that it asks for, and the way to measure them.

Sweeps: `KEY=A,B,C` asks for a model at each value, and several keys for every combination.
"""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import product
from typing import Any

from cas_core.errors import CasError
from cas_core.settings.base import key_of
from cas_core.settings.measurements import Extraction, Fold
from cas_core.settings.models import Cirl, LearnerSpec, Recipe, Value
from cas_core.settings.names import choose
from cas_core.settings.objectives import OBJECTIVES, OWNED, objective_label, with_objective
from cas_core.settings.presets import EDITIONS, PRESETS, Edition, cirl_beside, recipe_for
from cas_core.settings.requests import ExtendRequest, MeasuringRequest, RunRequest

# What follows a comma in 0,001 or 1,000: nobody types a value of a sweep so.
_DIGITS_OF_ONE_NUMBER = re.compile(r"0\d")


# Raise it when training gives other weights for the same settings.
_TRAINING_VERSION = 1
_DEFAULT = LearnerSpec()
_SLIDER_RATIOS = (1, 16)
_PRETRAINING_BATCH = 48
_FINETUNED_OBJECTIVES = ("erm", "cirl")


class Sweep:
    """The values typed for each of some settings."""

    def __init__(self, typed: Mapping[str, Value | list[Value]], known: Iterable[str]) -> None:
        known = list(known)
        self.values = {choose("setting", k, known): _listed(k, v) for k, v in typed.items()}

    @property
    def fixed(self) -> dict[str, Value]:
        return {key: values[0] for key, values in self.values.items() if len(values) == 1}

    @property
    def swept(self) -> list[str]:
        return [key for key, values in self.values.items() if len(values) > 1]

    def points(self, without: Container[str] = ()) -> list[dict[str, Value]]:
        """Every combination. The keys `without` are left out."""
        kept = {key: values for key, values in self.values.items() if key not in without}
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
    return [*words]


def learner_specs(
    request: RunRequest, weights: str | None = None, edition: Edition = PRESETS
) -> list[LearnerSpec]:
    """The models of one fold. Those that share a backbone, and so a prefix, are adjacent."""
    if request.finetune and request.ratio:
        raise CasError("--finetune trains a network without adapters, so it takes no --ratio.")
    if request.weights and len(request.backbone) > 1:
        raise CasError("--weights holds one backbone's weights, so name only that --backbone.")
    specs, meant = [], {} if request.weights else edition[request.preset].weights
    for backbone, objective, regularizer, ratio in _combinations(request):
        plain = LearnerSpec(
            backbone=meant.get(backbone, backbone),
            weights=weights,
            regularizer=regularizer,
            ratio=None if request.finetune else ratio,
            shuffle_labels=request.shuffle_labels,
        )
        seeds = request.seed or (_DEFAULT.seed,)
        swept = _swept(request, plain, objective, edition)
        specs += [each.replace(seed=seed) for each in swept for seed in seeds]
    distinct = list(dict.fromkeys(specs))
    _refuse_what_changes_nothing(request, {spec.objective for spec in distinct})
    return distinct


def sweep_recipe(request: RunRequest, backbone: str, edition: Edition) -> Recipe | None:
    """The recipe that a sweep's pool goes by: the request's, less the swept keys."""
    sweep = _sweep(request)
    return _recipe(request, backbone, sweep.fixed, edition) if sweep.swept else None


def twin_specs(request: ExtendRequest, spec: LearnerSpec, edition: Edition) -> list[LearnerSpec]:
    """`spec` with the request's changes; `spec` itself if there are none."""
    usual = cirl_beside(spec.recipe, spec.backbone, spec.ratio is None, edition)
    cirl = spec.cirl if spec.objective == "cirl" else usual
    return [
        twin
        for objective in request.objective or (spec.objective,)
        for ratio in request.ratio or (spec.ratio,)
        for twin in _with_cirl(request, with_objective(spec.replace(ratio=ratio), objective), cirl)
    ]


def learner_id(spec: LearnerSpec, fold: Fold, target: str | None) -> str:
    """A readable name, and the start of the key of all that determines the weights."""
    words = [
        re.sub(r"[/:]", "_", spec.backbone),  # the id is a folder's name
        spec.objective,
        *(f"no_{module}" for module in spec.cirl.switched_off),
        spec.regularizer if spec.regularizer != "none" else "",
        "shuffled" if spec.shuffle_labels else "",
        f"r{spec.ratio}" if spec.ratio else "finetuned",
        f"s{spec.seed}" if spec.seed else "",
        key_of(_TRAINING_VERSION, spec, fold, target)[:8],
    ]
    return "-".join(filter(None, words))


def pretraining_key(spec: LearnerSpec, fold: Fold) -> str | None:
    """Names the `convnet` that a fold trains for its adapter models, if this is one of them."""
    if spec.backbone != "convnet" or spec.weights or not spec.ratio:
        return None
    recipe = spec.recipe
    return key_of(fold, recipe.preprocessing, recipe.pretrain_steps, recipe.balance_classes)


def backbone_key(spec: LearnerSpec, fold: Fold) -> str | None:
    """Names the backbone's weights, if they lie in the study."""
    return spec.weights or pretraining_key(spec, fold)


def pretraining_spec(recipe: Recipe, domains: int) -> LearnerSpec:
    """How that `convnet` trains. What is taken from `recipe` must be part of `pretraining_key`."""
    whole = recipe_for("quick", "convnet", finetune=True, edition=EDITIONS[1]).replace(
        preprocessing=recipe.preprocessing,
        steps=recipe.pretrain_steps,
        batch_size=max(1, _PRETRAINING_BATCH // domains),
        balance_classes=recipe.balance_classes,
    )
    return LearnerSpec(backbone="convnet", ratio=None, recipe=whole)


def extractions(request: MeasuringRequest, base: Extraction) -> list[Extraction]:
    """`base` with the request's changes: once for the paper's effect, and once for each other."""
    changed = base.replace(**request.extraction)
    if changed.effect != base.effect:
        raise CasError("Name another effect with --effect.")
    if changed.units != base.units:
        raise CasError("Name other units with --units.")
    changed = changed.replace(
        mode=request.mode or changed.mode, k_max=max(changed.k_max, 2 * (request.k or 0))
    )
    return [changed.replace(effect=effect) for effect in dict.fromkeys(("logit", *request.effect))]


def _combinations(request: RunRequest) -> Iterator[tuple[Any, ...]]:
    backbones = request.backbone or (_DEFAULT.backbone,)
    regularizers = request.regularizer or (_DEFAULT.regularizer,)
    ratios = request.ratio or (_DEFAULT.ratio,)
    if request.backbone or request.objective or request.regularizer or request.ratio:
        yield from product(backbones, request.objective or ("erm",), regularizers, ratios)
    elif request.finetune:
        yield from product(backbones, _FINETUNED_OBJECTIVES, regularizers, ratios)
    else:
        # With nothing named, give every page and slider something to show.
        yield from product(backbones, OBJECTIVES.ours, regularizers, ratios)
        yield from product(backbones, ("erm",), regularizers, _SLIDER_RATIOS)


def _sweep(request: RunRequest) -> Sweep:
    owned = (key for objective in OBJECTIVES.values() for key in objective.settings)
    return Sweep(request.recipe, [*Recipe.model_fields, *owned])


def _swept(
    request: RunRequest, plain: LearnerSpec, objective: str, edition: Edition
) -> Iterator[LearnerSpec]:
    """One for each point of the sweep that matters to this objective.

    A single value of another objective's setting stays in the recipe, as ids have always held it.
    """
    own, sweep = OBJECTIVES.require(objective).settings, _sweep(request)
    cirl = edition[request.preset].training(plain.backbone, request.finetune).cirl
    shared = Recipe.model_fields.keys() - OWNED.keys()
    for point in sweep.points(without=set(sweep.swept) - shared - own.keys()):
        spec = plain.replace(recipe=_recipe(request, plain.backbone, point, edition))
        yield from _with_cirl(request, with_objective(spec, objective, point), cirl)


def _with_cirl(
    request: RunRequest | ExtendRequest, spec: LearnerSpec, usual: Cirl
) -> list[LearnerSpec]:
    every = [usual.replace(**point) for point in Sweep(request.cirl, Cirl.model_fields).points()]
    return [spec.replace(cirl=cirl) for cirl in every] if spec.objective == "cirl" else [spec]


def _refuse_what_changes_nothing(request: RunRequest, objectives: set[str]) -> None:
    if request.cirl and "cirl" not in objectives:
        raise CasError("--cirl changes CIRL's models, and there are none. Add --objective cirl.")
    sweep = _sweep(request)
    for key in sweep.values.keys() - (sweep.fixed.keys() & OWNED.keys()):
        owners = [name for name, objective in OBJECTIVES.items() if key in objective.settings]
        if owners and objectives.isdisjoint(owners):
            raise CasError(
                f"{key} is a setting of {objective_label(owners[0])}, and no model has that "
                f"objective. Add --objective {owners[0]}."
            )


def _recipe(
    request: RunRequest, backbone: str, changes: dict[str, Value], edition: Edition
) -> Recipe:
    recipe = recipe_for(request.preset, backbone, request.finetune, edition)
    size = request.image_size or recipe.preprocessing.size
    recipe = recipe.replace(
        preprocessing=recipe.preprocessing.replace(size=size, crop=request.crop),
        sites=request.sites or recipe.sites,
        steps=None if "epochs" in changes else recipe.steps,
    )
    return recipe.replace(**{k: v for k, v in changes.items() if k in Recipe.model_fields})
