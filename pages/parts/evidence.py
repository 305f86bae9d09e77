"""The Evidence page's views that hold a signal against what happened in held-out domains.

The Evidence page's views of how CAS moves: with other images, other domains, or a shift.

A domain that arrives after training: what the models make of it, with or without labels.
"""

from typing import get_args

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.circuits.domains import along_domains, along_shift, shifts_of
from cas_core.circuits.signals import SIGNALS, signal_backtest
from cas_core.display.text import counted, listed, markup, message
from cas_core.errors import Undefined
from cas_core.estimates.class_report import image_table
from cas_core.ranking import backtest
from cas_core.ranking.accuracy_table import latex_table
from cas_core.ranking.certainty import neighbour_inversions
from cas_core.ranking.figures import cas_intervals, correlations, lines, score_scatter
from cas_core.ranking.scores import SCORES, score_names
from cas_core.ranking.table import why_cas_misleads
from cas_core.report.advice import Assessment, shown_scores
from cas_core.report.sentences import sureness, verdict
from cas_core.report.summary import summary_of
from cas_core.settings.names import ShiftKind
from cas_core.settings.requests import ExtendRequest
from cas_core.study.pools import Pool, learner_labels, series_of
from pages.parts.activity import offer
from pages.parts.charts import chart
from pages.parts.frame import section
from pages.parts.links import HOME, bound, change, choice, hold, in_url, link, read_only
from pages.parts.new_domains import folder_form
from pages.parts.scores import LEADING, align, more_scores, qualified, tie_sentence
from pages.parts.selection import Selection
from pages.parts.tour import numbers_only
from pages.parts.widgets import finding, heading, note, number, percent, table, warning

_WITHIN: dict[str, backtest.Within | None] = {
    "Whole pool": None,
    "Within a backbone": "backbone",
    "Within an objective": "objective",
}
_USEFUL_RHO = 0.5
_SEES_TARGET = "* needs images of the [[held-out]] domain, though not their labels."


_SERIES = "domains"


def scores(chosen: Selection, headline: DeltaGenerator) -> None:
    pools, (left, right) = _like(chosen), st.columns([6, 5], gap="medium")
    with left, st.container(horizontal=True, vertical_alignment="center"):
        within = _WITHIN[choice(chosen, "within", "Compare", list(_WITHIN))]
        more = more_scores(chosen)
    rows = backtest.backtest(pools, chosen.setting, within)
    labels = backtest.score_labels(rows)
    rows["label"] = rows["score"].map(labels)
    if rows["spearman"].isna().all():
        raise Undefined(f"No score can be back-tested. {rows['reason'].mode().iloc[0]}")
    summary = backtest.summary(rows)
    with headline:
        _verdict(summary, rows)
    if not more:
        rows = rows[rows["score"].isin(_few_scores(rows))]
    with left:
        chart(correlations(rows), "correlations", height=400)
    with right:
        score = _score_box(chosen, "cas")
        points = pd.concat(
            backtest.outcomes(pool, chosen.setting, score).assign(
                target=pool.target, label=pd.Series(learner_labels(pool.learners))
            )
            for pool in pools
        )
        chart(score_scatter(points, _label(score)), "score", height=400)
    marks = "Each mark is one held-out domain; the bar is their mean."
    note(f"{_SEES_TARGET} {marks}" if rows["needs_target"].any() else marks)

    heading("By held-out domain")
    columns = {"label": "Score", "target": "Held out"} | ({"within": "Within"} if within else {})
    columns |= {
        "spearman": number("ρ", "ρ"),
        "spearman_low": number("95% from"),
        "spearman_high": number("to"),
    }
    if rows["backbones_low"].notna().any():
        columns |= {
            "backbones_low": number("Over backbones, from"),
            "backbones_high": number("up to"),
        }
    if within != "backbone":
        columns["spearman_within_backbone"] = number("ρ within a backbone", "ρ")
    columns |= {
        "regret": percent("Regret", "regret"),
        "learners": number("Models", form="%d"),
        "remark": "Remark",
    }
    table(rows.assign(remark=backtest.remarks(rows)), "backtest", columns)
    note("{}", backtest.interval_note(rows))
    latex = latex_table(summary.rename(labels))
    st.download_button("LaTeX table", latex, "backtest.tex", on_click="ignore")


def classes(chosen: Selection, headline: DeltaGenerator) -> None:
    rows = signal_backtest([x for pool in _like(chosen) for x in pool.learners], chosen.setting)
    signals = [SIGNALS[name] for name in rows["signal"]]
    rows["label"] = [signal.label + " *" * signal.needs_target for signal in signals]
    rows["predicts"] = [signal.predicts for signal in signals]
    means = backtest.over_folds(rows, "signal").reindex(list(SIGNALS))
    with headline:
        finding(
            "A class's [[recall]] on the sources predicts its held-out recall at [[ρ]] = {}; "
            "its [[drift]] between them, at {}.",
            *(_rho(means[name]) for name in ("source_recall", "source_drift")),
        )
        note(
            "For held-out confusions, those on the sources reach {} and "
            "[[entangled|entanglement]] {}. These are means over models.",
            *(_rho(means[name]) for name in ("source_confusions", "entanglement")),
        )
    titles = {"recall": "Which classes do well?", "confusions": "Which pairs are confused?"}
    for column, (kind, title) in zip(st.columns(2, gap="medium"), titles.items(), strict=True):
        with column:
            heading(title)
            chart(correlations(rows[rows["predicts"] == kind]), kind, height=320)
    note(_SEES_TARGET.replace(", though not their labels", ", and their labels"))
    columns = {"label": "Signal", "predicts": "Predicts", "target": "Held out"}
    table(rows, "signals", columns | {"spearman": number("ρ", "ρ"), "learners": "Models"})


def estimate(chosen: Selection, headline: DeltaGenerator) -> None:
    if chosen.learner.record.repaired:
        raise Undefined("A repaired model has seen a new domain, so no source-only score applies.")
    score = _score_box(chosen, "recommended")
    rows = backtest.estimates(chosen.pool, _like(chosen), chosen.setting, score)
    rows["label"] = pd.Series(chosen.labels)
    own = rows.loc[chosen.learner.id]
    if pd.isna(own["estimate"]):
        raise Undefined(own["reason"])
    with headline:
        error = markup(", give or take {:.1f} points", 100 * own["error"])
        finding(
            "From its score, expect <b>{}</b> to be {:.0%} accurate on a new domain{}.",
            own["label"],
            own["estimate"],
            error if pd.notna(own["error"]) else "",
        )
        note(
            "A line from score to accuracy is fitted on the other folds; the error is its mean "
            "miss on a fold that it did not see. Those folds trained on this one's [[held-out]] "
            "domain, so the estimate is not source-only."
        )
    columns = {"label": "Model", "value": number(_label(score), form="%.3f")}
    columns |= {"estimate": percent("Estimate"), "accuracy": percent("Held-out accuracy")}
    table(rows.reset_index(names="learner"), "estimates", columns)


def source_count(chosen: Selection, headline: DeltaGenerator) -> None:
    rows = backtest.by_source_count(_like(chosen), chosen.setting)
    means = backtest.over_folds(rows, "domains")
    with headline:
        finding(
            "[[CAS]] follows held-out accuracy at [[ρ]] = {:.2f} from one [[source]] domain, and "
            "at {:.2f} from {}.",
            means.iloc[0],
            means.iloc[-1],
            means.index[-1],
        )
        note("A domain's CAS is the mean over the pairs that contain it. No model is retrained.")
    curves = {str(t): some.set_index("domains")["spearman"] for t, some in rows.groupby("target")}
    chart(lines(curves, "Source domains used", "Spearman's ρ"), "sources", height=380)
    columns = {"target": "Held out", "domains": "Source domains", "spearman": number("ρ", "ρ")}
    table(rows, "sources", columns)


def _few_scores(rows: pd.DataFrame) -> set[str]:
    """The leading scores that have values, the baseline to beat, the best, and the user's own."""
    valued = set(rows.loc[rows["learners"] > 0, "score"])
    return valued & {*LEADING, "source_accuracy"} | {backtest.best_score(rows), *SCORES.plugins}


def _verdict(summary: pd.DataFrame, rows: pd.DataFrame) -> None:
    labels = backtest.score_labels(rows)
    best, (domains, models, _) = backtest.best_score(rows), backtest.coverage(rows)
    name = markup(f"[[{LEADING[best]}|{{}}]]" if best in LEADING else "{}", labels[best])
    if summary.loc[best, "mean ρ"] < _USEFUL_RHO:
        sentence = "No score predicts held-out accuracy well: <b>{}</b> is best at"
    elif backtest.could_be_chance(rows, best):
        sentence = "With so few models this may be chance: <b>{}</b> orders them best, at"
    else:
        sentence = "<b>{}</b> orders models most like their held-out accuracy, at"
    finding(
        sentence + " [[ρ]] = {:.2f}{}.",
        name,
        summary.loc[best, "mean ρ"],
        "" if best == "cas" else markup("; [[CAS]] reaches {}", _rho(summary.loc["cas", "mean ρ"])),
    )
    note(
        "That is among scores that see only the sources, over {} with up to {} each; the intervals "
        "below say how much is chance. Its first choice has a [[regret]] of {:.1f} points. "
        "Within a backbone its ρ is {}.",
        counted(domains, "held-out domain"),
        counted(models, "model"),
        100 * summary.loc[best, "mean regret"],
        _rho(summary.loc[best, backtest.WITHIN_BACKBONE]),
    )


def _like(chosen: Selection) -> list[Pool]:
    """The chosen pool and its like in the other folds, with their CAS computed behind the bar."""
    like = next(pools for pools in series_of(chosen.study.pools) if chosen.pool in pools)
    tested = [pools for pools in series_of(chosen.study.pools) if any(x.target for x in pools)]
    if tested and like not in tested:
        note("This model's [[pool]] has no like with a held-out domain. The largest is shown.")
        like = tested[0]
    align(chosen, [learner for pool in like for learner in pool.learners])
    return like


def _score_box(chosen: Selection, default: str) -> str:
    names = sorted(score_names(chosen.pool.learners), key=lambda name: name not in LEADING)
    score = asked if (asked := st.query_params.get("score")) in names else default
    shown = in_url(chosen, "score", score)
    st.selectbox("Score", names, format_func=_label, label_visibility="collapsed", **shown)
    return str(score)


def _label(score: str) -> str:
    return SCORES[score].marked


def _rho(value: float) -> str:
    return "an undefined value" if pd.isna(value) else f"{value:.2f}"


def ties(chosen: Selection, headline: DeltaGenerator) -> None:
    rows = qualified(chosen)
    if rows["cas_low"].isna().all():
        raise Undefined(f"There are no intervals. {rows['interval_reason'].mode().iloc[0]}")
    with headline:
        if doubt := why_cas_misleads(chosen.study, chosen.pool):
            finding("[[CAS]] is no guide to these models, however narrow its intervals.")
            note("{} {}", doubt, tie_sentence(rows))
        else:
            finding("{}", tie_sentence(rows))
        note("The intervals are over images: they leave out the chance in training.")
    chart(cas_intervals(rows), "intervals", height=110 + 26 * len(rows))
    columns = {
        "label": "Model",
        "cas": number("CAS", "CAS", "%.3f"),
        "best_rank": number("Rank, at best", "tied", "%d"),
        "worst_rank": number("at worst", "tied", "%d"),
        "signal_to_noise": number("Signal-to-noise", "signal-to-noise"),
        "source_balanced_accuracy": percent("Balanced source accuracy", "balanced accuracy"),
    }
    table(rows, "ties", columns)
    heading("With other source domains")
    with section():
        neighbours = neighbour_inversions(chosen.pool, chosen.setting, rows["learner"])
        neighbours = neighbours.replace(rows.set_index("learner")["label"].to_dict())
        note("The [[inversion bound]] for each model and the next.")
        columns = {
            "learner": "Model",
            "next": "Next",
            "bound": percent("Chance of a swap, at most"),
        }
        table(neighbours, "inversions", columns)


def graded_shift(chosen: Selection, headline: DeltaGenerator) -> None:
    learner, measured = chosen.learner, shifts_of(chosen.learner)
    unmeasured = [kind for kind in get_args(ShiftKind) if kind not in measured]
    kind = choice(chosen, "shift", "Shift", [*measured, _SERIES, *unmeasured])
    hold(shift=kind)
    if kind in unmeasured:
        with headline:
            finding("The shift <b>{}</b> has not been measured for this model.", kind)
        request = ExtendRequest.parse(study=chosen.study.name, learner=learner.id, shift=kind)
        offer(chosen.workspace, [request], "Measure it")
        return
    if kind == _SERIES:
        rows, across = along_domains(learner, _series(chosen), chosen.setting), "Domain"
    else:
        rows, across = along_shift(learner, kind, chosen.setting), "Strength of the shift"
    with headline:
        finding(
            "From <b>{}</b> to <b>{}</b>, a class's circuit keeps a [[similarity]] of {:.2f}.",
            *(str(step) for step in rows["step"].iloc[[0, -1]]),
            rows["same_class"].iloc[-1],
        )
        note("For {}, against the first step's circuits.", chosen.labels[learner.id])
    names = {"same_class": "Same class", "other_class": "Other class", "accuracy": "Accuracy"}
    curves = {label: rows.set_index("step")[name] for name, label in names.items()}
    chart(lines(curves, across, "Similarity, and accuracy"), "shift", height=380)
    table(rows, "shift", {"step": across} | {name: number(label) for name, label in names.items()})


def _series(chosen: Selection) -> list[str]:
    """The URL holds the domains' positions, since a name may contain any separator."""
    domains = {str(index): name for index, name in enumerate(chosen.domains)}
    asked = [key for key in st.query_params.get("series", "").split(",") if key in domains]
    shown = bound("series", asked, lambda keys: change(chosen, series=",".join(keys) or None))
    st.multiselect(
        "Order", domains, format_func=domains.__getitem__, placeholder="Every domain", **shown
    )
    return [domains[key] for key in asked or domains]


def assessment(chosen: Selection, headline: DeltaGenerator) -> None:
    names = list(chosen.study.assessed)
    if not chosen.study.can_grow:
        numbers_only(chosen, "Evidence")
    elif not read_only():
        folder_form(chosen)
    if not names:
        with headline:
            finding("No new [[domain]] has been assessed yet.")
            note("It needs no labels, and no model is retrained: <code>cas assess</code>.")
        return
    name = next(x for x in (st.query_params.get("new"), chosen.domain, names[-1]) if x in names)
    st.selectbox("New domain", names, **in_url(chosen, "new", name))
    _findings(chosen, Assessment(chosen.study, str(name), chosen.setting), headline)


def _findings(chosen: Selection, found: Assessment, headline: DeltaGenerator) -> None:
    learner = chosen.learner
    summary = summary_of(chosen.study, found.domain, named=learner)
    predictions = image_table(chosen.study, learner, found.domain)
    scores = found.scores(chosen.fold).assign(label=lambda t: t["learner"].map(chosen.labels))
    labelled = predictions["label"].notna().all()
    with headline:
        finding("{}", verdict(summary))
        note("{}", sureness(summary))
    link(chosen, HOME, "See the summary for this domain", domain=found.domain, learner=None)
    for caution in summary.warnings:
        warning("{}", message(caution))
    columns = {"label": "Model"}
    columns |= {name: number(SCORES[name].label, form="%.3f") for name in shown_scores()}
    if labelled:
        columns["accuracy"] = percent("Accuracy")
        columns["balanced_accuracy"] = percent("Balanced accuracy", "balanced accuracy")
    table(scores, "assessment", columns)
    note("Every score but the first sees the new images. None sees their labels.")

    left, right = st.columns(2, gap="medium")
    with left, section():
        heading("[[drift|Drift]] by {}", "class" if labelled else "predicted class")
        drift = found.drift(learner)
        drifting = drift.loc[drift["drifting"], "class"]
        note("Clear of the [[noise]]: {}.", listed(drifting) or "none")
        columns = {"class": "Class", "images": number("Images sampled", "images", "%d")}
        columns["drift"] = number("Drift", "drift")
        table(drift, "new-drift", columns | {"noise": number("Noise", "noise")})
    with right:
        heading("Predictions")
        note("One row an image.")
        columns = {"path": "Image", "predicted": "Predicted", "confidence": percent("Confidence")}
        columns["doubt"] = percent("Doubt")
        table(predictions, "predictions", columns | ({"label": "Label"} if labelled else {}))
