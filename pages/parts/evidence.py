"""The views of the Evidence page: the back-tests, and how CAS moves with other images.

Each takes the selection, and the place of its headline.
"""

from contextlib import suppress
from typing import get_args

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.circuits.domains import along_domains, along_shift, shifts_of
from cas_core.display.text import counted, markup, message
from cas_core.errors import CasError, Undefined
from cas_core.ranking import backtest
from cas_core.ranking.accuracy_table import latex_table
from cas_core.ranking.certainty import learner_replicates, neighbour_inversions
from cas_core.ranking.figures import cas_intervals, correlations, lines, score_scatter
from cas_core.ranking.scores import SCORES, is_variant_of_cas, score_names
from cas_core.ranking.table import full_ranking, why_cas_misleads
from cas_core.settings.measurements import Setting
from cas_core.settings.names import ShiftKind
from cas_core.settings.requests import ExtendRequest
from cas_core.study.pools import Pool, learner_labels, series_of
from pages.parts.activity import offer
from pages.parts.charts import chart
from pages.parts.frame import section
from pages.parts.links import bound, change, choice, hold, in_url
from pages.parts.meter import tracked
from pages.parts.ranking import align
from pages.parts.selection import Selection
from pages.parts.widgets import finding, heading, note, number, percent, table

_WITHIN: dict[str, backtest.Within | None] = {
    "Whole pool": None,
    "Within a backbone": "backbone",
    "Within an objective": "objective",
}
_USEFUL_RHO = 0.5  # below it, a score misorders about a third of the pairs of models
_SEES_TARGET = "* needs images of the [[held-out]] domain, though not their labels."
_SERIES = "domains"


def scores(chosen: Selection, headline: DeltaGenerator) -> None:
    """Show how well each score predicts held-out accuracy."""
    pools, (left, right) = _like(chosen), st.columns([6, 5], gap="medium")
    with left:
        within = _WITHIN[choice(chosen, "within", "Compare", list(_WITHIN))]
    rows = backtest.backtest(pools, Setting(), within)
    rows = rows[~rows["score"].map(is_variant_of_cas)].reset_index(drop=True)
    labels = backtest.score_labels(rows)
    rows["label"] = rows["score"].map(labels)
    if rows["spearman"].isna().all():
        raise Undefined(f"No score can be back-tested. {rows['reason'].mode().iloc[0]}")
    summary = backtest.summary(rows)
    with headline:
        _verdict(summary, rows)
    rows = rows[rows["learners"].gt(0) | rows["score"].isin(SCORES.plugins)]
    with left:
        chart(correlations(rows), "correlations", height=400)
    with right:
        score = _score_box(chosen)
        points = pd.concat(
            backtest.outcomes(pool, Setting(), score).assign(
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


def estimate(chosen: Selection, headline: DeltaGenerator) -> None:
    """Show the accuracy that a line through the other folds gives for a model's score."""
    if chosen.learner.record.repaired:
        raise Undefined("A repaired model has seen a new domain, so no source-only score applies.")
    score = _score_box(chosen)
    rows = backtest.estimates(chosen.pool, _like(chosen), Setting(), score)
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
    """Show how CAS's ρ grows with the number of source domains."""
    rows = backtest.by_source_count(_like(chosen), Setting())
    means = rows.groupby("domains")["spearman"].mean()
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


def _verdict(summary: pd.DataFrame, rows: pd.DataFrame) -> None:
    labels = backtest.score_labels(rows)
    best = backtest.best_score(rows)
    domains, models, _ = backtest.coverage(rows[(rows["score"] == best) & rows["spearman"].notna()])
    name = markup("[[recommended|{}]]" if best == "recommended" else "{}", labels[best])
    if summary.loc[best, "mean ρ"] < _USEFUL_RHO:
        sentence = "No score predicts held-out accuracy well: <b>{}</b> is best at"
    elif backtest.could_be_chance(rows, best):
        sentence = "With so few models this may be chance: <b>{}</b> orders them best, at"
    else:
        sentence = "<b>{}</b> orders models most like their held-out accuracy, at"
    finding(
        sentence + " [[ρ]] = {}{}.",
        name,
        _rho(summary.loc[best, "mean ρ"]),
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
    """Return the chosen pool and its like in the other folds, with their CAS computed."""
    like = next(pools for pools in series_of(chosen.study.pools) if chosen.pool in pools)
    tested = [pools for pools in series_of(chosen.study.pools) if any(x.target for x in pools)]
    if tested and like not in tested:
        note("This model's [[pool]] has no like with a held-out domain. The largest is shown.")
        like = tested[0]
    align(chosen, [learner for pool in like for learner in pool.learners], Setting())
    return like


def _score_box(chosen: Selection) -> str:
    names = [name for name in score_names(chosen.pool.learners) if not is_variant_of_cas(name)]
    score = asked if (asked := st.query_params.get("score")) in names else "cas"
    shown = in_url(chosen, "score", score)
    st.selectbox("Score", names, format_func=_label, label_visibility="collapsed", **shown)
    return str(score)


def _label(score: str) -> str:
    return SCORES[score].marked


def _rho(value: float) -> str:
    return "an undefined value" if pd.isna(value) else f"{value:.2f}".replace("-", "−")


def ties(chosen: Selection, headline: DeltaGenerator) -> None:
    """Show each model's interval of CAS, and the chance that other domains swap two models."""
    for learner in tracked(chosen.pool.learners, "Finding ties"):
        with suppress(CasError):
            learner_replicates(learner, chosen.setting)
    rows = full_ranking(chosen.study, [chosen.pool], chosen.setting)
    if rows["cas_low"].isna().all():
        raise Undefined(f"There are no intervals. {rows['interval_reason'].mode().iloc[0]}")
    with headline:
        tied = int(rows["tied_with"].dropna().map(bool).sum())
        finding(
            "By [[CAS]], {} of {} are [[tied]] with another.",
            tied,
            counted(rows["cas_low"].count(), "model"),
        )
        doubt = why_cas_misleads(chosen.study, chosen.pool) or ""
        note(
            "The intervals are over images: they leave out the chance in training. {}",
            message(doubt),
        )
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
    """Show how a model's circuits change along a growing shift, or a series of domains."""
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
    """Choose a series of domains. The URL holds positions, since a name may hold any separator."""
    domains = {str(index): name for index, name in enumerate(chosen.domains)}
    asked = [key for key in st.query_params.get("series", "").split(",") if key in domains]
    shown = bound("series", asked, lambda keys: change(chosen, series=",".join(keys) or None))
    st.multiselect(
        "Order", domains, format_func=domains.__getitem__, placeholder="Every domain", **shown
    )
    return [domains[key] for key in asked or domains]
