"""The widgets of the shared selection. The frame puts them in the sidebar; a page may take some."""

from collections.abc import Callable

import streamlit as st

from cas_core.circuits.noise import Pair
from cas_core.display.glossary import TERMS
from cas_core.errors import Undefined
from cas_core.settings.measurements import KERNELS, kernel_label
from cas_core.settings.names import EFFECTS, UNITS
from cas_core.study.learner import extent
from cas_core.study.pools import NO_TARGET
from pages.parts.links import bound, change, in_url
from pages.parts.selection import Selection

Control = Callable[[Selection], None]

EPSILONS = (0.0, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
EFFECT_LABELS = {
    "logit": "Logit, unit at zero",
    "margin": "Margin, unit at zero",
    "logit_mean": "Logit, unit at its mean",
    "margin_mean": "Margin, unit at its mean",
}
_RATIOS = (1, 2, 4, 8, 16)
_LARGEST_K = 164
_MEAN = "Mean of source pairs"


def target_box(chosen: Selection) -> None:
    st.selectbox(
        "Held-out domain",
        [fold.name for fold in chosen.study.folds],
        format_func=lambda name: "None: all are sources" if name == NO_TARGET else name,
        help=TERMS["held-out"],
        **in_url(chosen, "target", chosen.fold.name),
    )


def learner_box(chosen: Selection) -> None:
    failed = {learner.id for learner in chosen.fold.learners if learner.failure}
    st.selectbox(
        "Model",
        list(chosen.labels),
        format_func=lambda key: chosen.labels[key] + (" (failed)" if key in failed else ""),
        help=TERMS["model"],
        **in_url(chosen, "learner", chosen.learner.id),
    )
    if "pool" in chosen.params:
        methods = {
            pool.name: f"{x.method.mode}, {x.method.images_per_class} images ({pool.name[-6:]})"
            for pool in chosen.fold.pools
            for x in pool.learners
            if x.id == chosen.learner.id and x.method
        }
        st.selectbox(
            "Measurement",
            list(methods),
            format_func=methods.__getitem__,
            help=TERMS["pool"],
            **in_url(chosen, "pool", chosen.pool.name),
        )


def units_box(chosen: Selection) -> None:
    if chosen.learner.spec.ratio:
        st.segmented_control(
            "Units",
            UNITS,
            format_func=str.capitalize,
            required=True,
            width="stretch",
            help=TERMS["backbone units"],
            **in_url(chosen, "units", chosen.units),
        )


def pair_box(chosen: Selection) -> None:
    def label(pair: Pair) -> str:
        held_out = not set(pair) <= set(chosen.fold.sources)
        return " → ".join(pair) + (" (held out)" if held_out else "")

    def choose(key: str) -> None:
        first, second = pairs[key] or (None, None)
        change(chosen, first=first, second=second)

    pairs: dict[str, Pair | None] = {_MEAN: None} if chosen.learner.source_pairs else {}
    pairs |= {label(pair): pair for pair in [*chosen.pairs, chosen.chosen_pair] if pair}
    shown = label(chosen.chosen_pair) if chosen.chosen_pair else next(iter(pairs), None)
    st.selectbox("Domains", list(pairs), help=TERMS["domain"], **bound("pair", shown, choose))


def class_box(chosen: Selection, unset: str = "The one that drifts most") -> None:
    if chosen.shown_class is not None:
        unset = chosen.classes[chosen.shown_class]
    shown = in_url(chosen, "cls", chosen.params.get("cls"))
    st.selectbox("Class", chosen.classes, index=None, placeholder=unset, **shown)


def other_class_box(chosen: Selection) -> None:
    shown = in_url(chosen, "other", chosen.params.get("other"))
    st.selectbox("Second class", chosen.classes, index=None, placeholder="The same class", **shown)


def chosen_other_box(chosen: Selection) -> None:
    """A click on a heatmap chooses a second class, which must then be in sight to be undone."""
    if chosen.chosen_other is not None:
        other_class_box(chosen)


def kernel_box(chosen: Selection) -> None:
    st.selectbox(
        "Kernel",
        list(KERNELS),
        format_func=kernel_label,
        help=TERMS["kernel"],
        **in_url(chosen, "kernel", chosen.setting.kernel),
    )


def effect_box(chosen: Selection) -> None:
    measured = {effect for learner in chosen.pool.learners for effect in learner.effects}
    effects = [effect for effect in EFFECTS if effect in {*measured, chosen.setting.effect}]
    if len(effects) > 1:
        st.selectbox(
            "Effect",
            effects,
            format_func=EFFECT_LABELS.__getitem__,
            help=TERMS["effect"],
            **in_url(chosen, "effect", chosen.setting.effect),
        )


def k_slider(chosen: Selection) -> None:
    """It reaches beyond what was measured, so that a page can offer to measure more."""
    try:
        _, k_max, widest = extent(chosen.learner, chosen.fold.sources[0], chosen.setting)
        largest = min(widest, max(_LARGEST_K, k_max or widest))
    except Undefined:
        largest = _LARGEST_K
    shown = in_url(chosen, "k", chosen.setting.k)
    st.slider("K, units per layer", 1, max(largest, chosen.setting.k, 2), help=TERMS["K"], **shown)


def ratio_slider(chosen: Selection) -> None:
    ratio = chosen.missing_ratio or chosen.learner.spec.ratio
    if ratio and not chosen.learner.record.repaired:
        ratios = sorted({*_RATIOS, *chosen.by_ratio, ratio})
        shown = in_url(chosen, "r", ratio)
        st.select_slider("r, adapter reduction", ratios, help=TERMS["r"], **shown)


def epsilon_slider(chosen: Selection) -> None:
    st.select_slider(
        "ε, edge threshold",
        sorted({*EPSILONS, chosen.setting.epsilon}),
        format_func=epsilon_label,
        help=TERMS["ε"],
        **in_url(chosen, "epsilon", chosen.setting.epsilon),
    )


def epsilon_label(epsilon: float) -> str:
    return f"{epsilon:f}".rstrip("0").rstrip(".") if epsilon in EPSILONS else f"{epsilon:g}"


ONE_CLASS: tuple[Control, ...] = (target_box, learner_box, pair_box, class_box)
SUBJECT = (*ONE_CLASS, chosen_other_box)
SLIDERS: tuple[Control, ...] = (k_slider, ratio_slider, epsilon_slider)
COMPARISON: tuple[Control, ...] = (kernel_box, effect_box)
EVERYTHING = (*SUBJECT, *SLIDERS, *COMPARISON)
