"""The widgets of the shared selection. The frame puts them in the sidebar; a page may take some."""

from collections.abc import Callable

import streamlit as st

from cas_core.circuits.drift import Drift
from cas_core.display.glossary import TERMS
from cas_core.errors import Undefined
from cas_core.settings.measurements import KERNELS, kernel_label
from cas_core.settings.names import UNITS
from cas_core.study.learner import extent
from cas_core.study.pools import NO_TARGET
from pages.parts.links import bound, change, in_url
from pages.parts.selection import Selection

Control = Callable[[Selection], None]

EPSILONS = (0.0, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
# The values of r, and the largest K, that the CAS paper tries.
_RATIOS, _LARGEST_K = (1, 2, 4, 8, 16), 164
_MEAN = "Mean of source pairs"


def target_box(chosen: Selection) -> None:
    """Choose the fold by its held-out domain."""
    st.selectbox(
        "Held-out domain",
        [fold.name for fold in chosen.study.folds],
        format_func=lambda name: "None: all are sources" if name == NO_TARGET else name,
        help=TERMS["held-out"],
        **in_url(chosen, "target", chosen.fold.name),
    )


def learner_box(chosen: Selection) -> None:
    """Choose the model and, if it was measured in several ways, its pool."""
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
    """Choose between the adapters' units and the backbone's, for a model that has both."""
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
    """Choose what is compared: the sources with a new domain, the sources, or any two domains."""
    sources, drift = chosen.fold.sources, chosen.drift
    no_pair = {"first": None, "second": None}
    options: dict[str, dict[str, str | None]] = {
        _comparison_label(Drift(chosen.learner, chosen.setting, second=name)): no_pair
        | {"domain": name}
        for name in chosen.domains[len(sources) :]
    }
    if len(sources) > 1:
        options[_MEAN] = no_pair | {"domain": chosen.no_domain}
    for first, second in filter(None, [*chosen.pairs, chosen.chosen_pair]):
        options.setdefault(f"{first} → {second}", {"first": first, "second": second})
    if options:
        shown = bound("pair", _comparison_label(drift), lambda key: change(chosen, **options[key]))
        st.selectbox("Domains", list(options), help=TERMS["domain"], **shown)


def _comparison_label(drift: Drift) -> str:
    return " → ".join(drift.ends) if drift.second else _MEAN


def class_box(chosen: Selection, unset: str = "The one that fares worst") -> None:
    """Choose the class. Clearing it clears the second class too, which means nothing alone."""
    if chosen.shown_class is not None:
        unset = chosen.classes[chosen.shown_class]

    def choose(name: str | None) -> None:
        change(chosen, cls=name, other=chosen.params.get("other") if name else None)

    shown = bound("cls", chosen.params.get("cls"), choose)
    st.selectbox("Class", chosen.classes, index=None, placeholder=unset, **shown)


def other_class_box(chosen: Selection) -> None:
    """Choose a second class. That makes the first a choice too, so that links carry both."""

    def choose(name: str | None) -> None:
        first = chosen.classes[chosen.cls] if name else chosen.params.get("cls")
        change(chosen, cls=first, other=name)

    shown = bound("other", chosen.params.get("other"), choose)
    st.selectbox("Second class", chosen.classes, index=None, placeholder="The same class", **shown)


def chosen_other_box(chosen: Selection) -> None:
    """Show the second class once a click on a heatmap has chosen one, so that it can be undone."""
    if chosen.chosen_other is not None:
        other_class_box(chosen)


def kernel_box(chosen: Selection) -> None:
    """Choose the kernel."""
    st.selectbox(
        "Kernel",
        list(KERNELS),
        format_func=kernel_label,
        help=TERMS["kernel"],
        **in_url(chosen, "kernel", chosen.setting.kernel),
    )


def k_slider(chosen: Selection) -> None:
    """Choose K."""
    # Until it is moved, the response R has a K of its own.
    shown = bound("k", chosen.setting.k, lambda k: change(chosen, k=k, moved=1))
    st.slider("K, units per layer", 1, largest_k(chosen), help=TERMS["K"], **shown)


def largest_k(chosen: Selection) -> int:
    """Return the K slider's end. It lies beyond what was measured, so a page can offer more."""
    try:
        _, k_max, widest = extent(chosen.learner, chosen.fold.sources[0], chosen.setting)
        largest = min(widest, max(_LARGEST_K, k_max or widest))
    except Undefined:
        largest = _LARGEST_K
    return max(largest, chosen.setting.k, 2)


def ratio_slider(chosen: Selection) -> None:
    """Choose r, and with it the model's twin at that r."""
    ratio = chosen.missing_ratio or chosen.learner.spec.ratio
    if ratio and chosen.fold.has_ranking and not chosen.learner.record.repaired:
        ratios = sorted({*_RATIOS, *chosen.by_ratio, ratio})
        shown = in_url(chosen, "r", ratio)
        st.select_slider("r, adapter reduction", ratios, help=TERMS["r"], **shown)


def epsilon_slider(chosen: Selection) -> None:
    """Choose ε."""
    st.select_slider(
        "ε, edge threshold",
        epsilon_stops(chosen),
        format_func=epsilon_label,
        help=TERMS["ε"],
        **in_url(chosen, "epsilon", chosen.setting.epsilon),
    )


def epsilon_stops(chosen: Selection) -> list[float]:
    """Return the values of the ε slider."""
    return sorted({*EPSILONS, chosen.setting.epsilon})


def epsilon_label(epsilon: float) -> str:
    """Return ε as the slider shows it."""
    return f"{epsilon:f}".rstrip("0").rstrip(".") if epsilon in EPSILONS else f"{epsilon:g}"


ONE_CLASS: tuple[Control, ...] = (target_box, learner_box, pair_box, class_box)
SUBJECT = (*ONE_CLASS, chosen_other_box)
SLIDERS: tuple[Control, ...] = (k_slider, ratio_slider, epsilon_slider)
EVERYTHING = (*SUBJECT, *SLIDERS, kernel_box)
