"""What is said of drift and entanglement. Nothing within the noise is called a finding."""

from math import isnan

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.classes.unit_kinds import KindTrial
from cas_core.report.markup import Markup, counted, listed, markup


def between(drift: Drift) -> Markup:
    if drift.pair:
        return markup("from {} to {}", *drift.pair)
    return markup("between the [[source]] domains")


def drift_finding(drift: Drift) -> Markup:
    """One sentence on the class that drifts most, if one does."""
    worst = drift.order[0]
    if drift.is_empty:
        return markup(
            "The [[circuit|circuits]] are empty: no unit has an [[effect]] on these images."
        )
    if drift.why_no_floor:
        return markup("[[drift|Drift]] {} cannot be told from [[noise]] here.", between(drift))
    if not drift.tally.drifting:
        return markup("No class [[drift|drifts]] beyond the [[noise]] {}.", between(drift))
    return markup(
        "<b>{}</b> [[drift|drifts]] most {}: its [[circuit]] changes by {:.0%}.",
        drift.learner.classes[worst],
        between(drift),
        drift.drift[worst],
    )


def passed_over(drift: Drift) -> Markup:
    """Why the palest diagonal cell is not the finding, where it is not."""
    if drift.passed_over is None:
        return Markup()
    template = "<b>{}</b> changes more, but that may be [[noise|chance]]. "
    return markup(template, drift.learner.classes[drift.passed_over])


def drift_summary(drift: Drift) -> Markup:
    """How many classes drift and are distinct, and the most entangled pair."""
    (tested, drifting, distinct), pairs = drift.tally, drift.class_pairs.query("entangled")
    entangled = markup("No pair is [[entangled]].")
    if len(pairs):
        names = listed(pairs.iloc[0][["class", "other"]])
        which = "the only" if len(pairs) == 1 else f"the most alike of {len(pairs):,}"
        entangled = markup("{} are {} [[entangled]] pair{}.", names, which, "s" * (len(pairs) > 1))
    return markup(
        "{}{} of {} {} beyond the [[noise]]; {} {} a [[distinct]] circuit. {}",
        passed_over(drift),
        drifting,
        counted(tested, "class", "classes") + " tested" * (tested < len(drift.classes)),
        "drifts" if drifting == 1 else "drift",
        distinct,
        "keeps" if distinct == 1 else "keep",
        entangled,
    )


def how_well(drift: Drift, trial: KindTrial) -> Markup:
    """Whether drift like this told which classes fail, on the other folds."""
    kinds = sorted(trial.rho, key=lambda kind: kind != drift.learner.units)
    figures = (markup("<b>{:.2f}</b> in {} units", trial.rho[kind], kind) for kind in kinds)
    return markup(
        "On {}, low drift {} went with held-out [[recall]] at [[ρ]] = {}.",
        counted(trial.folds, "other fold"),
        "between the sources" if drift.is_scored else "to the labelled held-out domain",
        Markup(", and ").join(figures),
    )


def cell_verdict(drift: Drift, row: int, column: int) -> Markup:
    """What one cell of S amounts to."""
    value, found = drift.matrix[row, column], drift.found
    if isnan(found.pair_noise[row, column]):
        verdict = "with no [[noise]] floor to compare it with"
    elif row == column:
        verdict = "[[drift]] beyond the noise" if found.drifting[row] else "within the [[noise]]"
    else:
        verdict = "[[entangled]]" if found.entangled[row, column] else "not [[entangled]]"
    opening = "[[similarity|Similarity]]" if drift.pair else "Mean [[similarity]]"
    return markup(f"{opening} {{:.2f}}: {verdict}.", value)
