"""The Evidence page's views that hold a signal against what happened in held-out domains."""

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.analysis.classes.class_signals import SIGNALS, signal_backtest
from cas_core.analysis.models import backtest
from cas_core.analysis.models.scores import SCORES, score_names
from cas_core.errors import Undefined
from cas_core.figures.evidence import correlations, lines, score_scatter
from cas_core.report.latex import latex_table
from cas_core.report.markup import counted, markup
from cas_core.study.labels import learner_labels
from cas_core.study.pools import Pool, series_of
from pages.parts.shell.links import choice, in_url
from pages.parts.shell.selection import Selection
from pages.parts.widgets.charts import chart
from pages.parts.widgets.rankings import align
from pages.parts.widgets.scores import LEADING, more_scores
from pages.parts.widgets.tables import number, percent, table
from pages.parts.widgets.text import finding, heading, note

_WITHIN: dict[str, backtest.Within | None] = {
    "Whole pool": None,
    "Within a backbone": "backbone",
    "Within an objective": "objective",
}
_USEFUL_RHO = 0.5
_SEES_TARGET = "* needs images of the [[held-out]] domain, though not their labels."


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
