"""What stands beside CAS on the Ranking page: other scores, and accuracy on the chosen domain.

The Ranking page's opening. It crowns CAS's first model only where CAS can be trusted.

The parts of the Ranking page: filters, the table, two models side by side, and failures.

Where CIRL and its ERM twin look, each under its rank and CAS.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import pandas as pd
import streamlit as st

from cas_core.attention.columns import twin_columns, varied_pictures
from cas_core.attention.grid import GRID_STYLE, OPACITY, grid_html, legend_html, sheet_blocks
from cas_core.attention.maps import map_sheet, shared_attention
from cas_core.circuits.drift import Drift, drift_finding, similarity_figure
from cas_core.display.glossary import TERMS
from cas_core.display.text import Markup, counted, listed, markup, message
from cas_core.errors import CasError, Undefined
from cas_core.estimates.rates import source_balanced_accuracy
from cas_core.ranking.certainty import certainty_seconds
from cas_core.ranking.choice import accuracies_on
from cas_core.ranking.robustness import cautions
from cas_core.ranking.scores import SCORES, Scoring, score_names, scored
from cas_core.ranking.table import Lead, lead_of, over_seeds, why_cas_misleads, with_deviation
from cas_core.report.sentences import chosen_on
from cas_core.settings.objectives import objective_label
from cas_core.study.domains import measured
from cas_core.study.pictures import pixels_of
from cas_core.study.pools import learner_labels
from pages.parts.activity import offer_more
from pages.parts.advised import ranking_summary, starred_id
from pages.parts.charts import chart, legible_classes
from pages.parts.frame import section
from pages.parts.links import bound, change, hold, link, read_only
from pages.parts.meter import agreed
from pages.parts.scores import LEADING, is_variant_of_cas, qualified, tie_sentence
from pages.parts.selection import Selection
from pages.parts.widgets import finding, heading, note, number, percent, table, warning

ACCURACY = "domain_accuracy"


_MOST_WARNINGS_OPEN = 3
_FILTERS: dict[str, Callable[[str], str]] = {
    "backbone": str,
    "objective": objective_label,
    "regularizer": lambda name: name.replace("_", " "),
}
_METRICS = {
    "cas": ("CAS", "CAS", ".3f"),
    "source_accuracy": ("Source accuracy", "source accuracy", ".1%"),
    "target_accuracy": ("Held-out accuracy", "held-out accuracy", ".1%"),
}


_PICTURES = 6


def with_leading_scores(chosen: Selection, rows: pd.DataFrame) -> pd.DataFrame:
    names = [name for name in score_names(chosen.pool.learners) if name in LEADING]
    return with_scores(chosen, rows, [name for name in names if name not in rows])


def with_scores(chosen: Selection, rows: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    scoring = Scoring(chosen.pool.learners, chosen.setting, chosen.pool.target)
    return rows.assign(**{x: rows["learner"].map(scored(scoring, x)["value"]) for x in names})


def labelled(rows: pd.DataFrame, names: Iterable[str]) -> dict[str, str]:
    """The labels of the scores that some row has."""
    return {x: SCORES[x].marked for x in names if x in rows and rows[x].notna().any()}


def with_accuracy(chosen: Selection, rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The column `ACCURACY` and its title: on the chosen domain, else on the held-out one, else
    on the sources. Where labels are lacking it is an estimate, and the title says so."""
    domain, column, title = chosen.domain, rows["source_accuracy"], "Source accuracy"
    if held_out := rows["target_accuracy"].notna().any():
        column, title = rows["target_accuracy"], f"Accuracy on {chosen.fold.target}"
    if domain and not (held_out and domain == chosen.fold.target):
        values, is_estimated = accuracies_on(chosen.study, chosen.pool, domain)
        if values.notna().any():
            kind = "Estimated accuracy" if is_estimated else "Accuracy"
            column, title = rows["learner"].map(values), f"{kind} on {domain}"
    return rows.assign(**{ACCURACY: column}), title


def opening(chosen: Selection, rows: pd.DataFrame, everyone: pd.DataFrame) -> None:
    """`rows` are those of `everyone` that pass the filters. At least one has a CAS."""
    lead, whole = lead_of(rows), lead_of(everyone)
    doubt = why_cas_misleads(chosen.study, chosen.pool) if whole.ranked > 1 else None
    if doubt:
        finding("[[CAS]] is no guide to these {} models. {}", whole.ranked, _advice(chosen, rows))
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            note("{} {}", doubt, _held_out_check(lead))
            link(chosen, "Evidence", "Compare the scores", view="Scores")
    else:
        finding("{}", _leader(lead, whole))
        note("{} {}", _advice(chosen, rows, lead.first["learner"]), _held_out_check(lead))


def unranked(chosen: Selection, rows: pd.DataFrame) -> None:
    """In place of the `opening`, where no row has a CAS."""
    if rows.empty:
        finding("No model passes these filters.")
    elif len(chosen.fold.sources) == 1:
        finding("There is no ranking: [[CAS]] needs two [[source]] domains, and here is one.")
        link(chosen, "Drift", "See the drift to the held-out domain, as a diagnosis")
    else:
        reason = f"No model has a CAS. {rows['reason'].mode().iloc[0]}"
        if rows["source_accuracy"].isna().all() and not (rows["status"] == "failed").any():
            raise Undefined(reason)
        finding("No model can be ranked at this setting.")
        note("{}", message(reason))
        offer_more(chosen)


def _leader(lead: Lead, whole: Lead) -> Markup:
    label, cas, rank = lead.first[["label", "cas", "rank"]]
    if whole.ranked == 1:
        template = "<b>{}</b>, with a [[CAS]] of {:.3f}, is the only model ranked here."
        return markup(template, label, cas)
    if lead.ranked < whole.ranked:
        template = "Of those shown, <b>{}</b> has the highest [[CAS]], {:.3f}. It ranks {} of {}."
        return markup(template, label, cas, rank, whole.ranked)
    if lead.level == lead.ranked - 1:
        return markup("All {} models have the same [[CAS]], {:.3f}.", lead.ranked, cas)
    level = f", level with {counted(lead.level, 'other')}" if lead.level else ""
    template = "<b>{}</b> ranks first of {} models, with a [[CAS]] of {:.3f}{}."
    return markup(template, label, lead.ranked, cas, level)


def _advice(chosen: Selection, rows: pd.DataFrame, crowned: str | None = None) -> Markup:
    """The model to take, held against the one that the headline has `crowned`."""
    summary, taken = ranking_summary(chosen), starred_id(chosen)
    if taken is None:
        return Markup()
    if taken == crowned:
        return markup("It is the [[model to take]] too, {}.", chosen_on(summary))
    where = ""
    if taken not in {each.id for each in chosen.pool.learners}:
        where = ", in another pool"
    elif taken not in set(rows["learner"]):
        where = ", which the filters hide"
    model = markup("[[model to take]] is <b>{}</b>{}", summary.labels[taken], where)
    if crowned is None:
        return markup("The {}.", model)
    return markup("The advice disagrees: {}, the {}.", chosen_on(summary), model)


def _held_out_check(lead: Lead) -> Markup:
    """How the first by CAS did on the held-out domain, well or badly."""
    first, best = lead.first, lead.most_accurate
    if best is None:
        return markup("There is no [[held-out]] accuracy to check this order against.")
    template = "<b>{}</b>, ranked {}, is {:.1%} accurate on [[held-out]] {}"
    opening = markup(template, *first[["label", "rank", "target_accuracy", "target"]])
    if lead.ranked == 1:
        return markup("{}.", opening)
    if best["target_accuracy"] == first["target_accuracy"]:
        return markup("{}, and none of the others shown does better.", opening)
    template = "{}; <b>{}</b>, ranked {}, does better with {:.1%}."
    return markup(template, opening, *best[["label", "rank", "target_accuracy"]])


def filtered(chosen: Selection, rows: pd.DataFrame) -> pd.DataFrame:
    """Draw a filter for each property in which models differ, and apply them."""

    def keep(name: str, values: list[str]) -> None:
        change(chosen, **{name: ",".join(values) or None})

    options = {name: sorted(set(rows[name])) for name in _FILTERS if rows[name].nunique() > 1}
    if options:
        for column, (name, values) in zip(st.columns(len(_FILTERS)), options.items(), strict=False):
            kept = [value for value in values if value in st.query_params.get(name, "").split(",")]
            column.multiselect(
                name.capitalize(),
                values,
                format_func=_FILTERS[name],
                placeholder=f"Every {name}",
                label_visibility="collapsed",
                **bound(name, kept, partial(keep, name)),
            )
            rows = rows[rows[name].isin(kept or values)]
    return rows


def table_view(chosen: Selection, rows: pd.DataFrame, accuracy: str, more: bool) -> None:
    """`accuracy` is the title of the column `ACCURACY`."""
    balanced = measured(chosen.pool.learners, source_balanced_accuracy)["value"]
    rows = rows.assign(
        balanced=rows["learner"].map(balanced),
        advice=rows["is_model_to_take"].map({True: "★", False: ""}),
    )
    columns = {
        "rank": number("CAS rank", form="%d"),
        "label": "Model",
        "advice": st.column_config.TextColumn("Take", width=56, help=TERMS["model to take"]),
    }
    columns |= {x: number(name, LEADING[x], "%.3f") for x, name in labelled(rows, LEADING).items()}
    accuracies = {
        "source_accuracy": percent("Source accuracy", "source accuracy"),
        "target_accuracy": percent(f"Accuracy on {chosen.fold.target}", "held-out accuracy"),
    }
    columns |= {name: column for name, column in accuracies.items() if rows[name].notna().any()}
    if not any(rows[ACCURACY].equals(rows[name]) for name in accuracies):
        columns[ACCURACY] = percent(accuracy)
    if more:
        variants = [x for x in score_names(chosen.pool.learners) if is_variant_of_cas(x)]
        rows = with_scores(chosen, rows, variants)
        columns |= {x: number(name, form="%.3f") for x, name in labelled(rows, variants).items()}
        columns |= {
            "same_class": number("Same class", "same class", "%.3f"),
            "other_class": number("Other class", "other class", "%.3f"),
            "balanced": percent("Balanced source accuracy", "balanced accuracy"),
        }
    faults = []
    for name in list(SCORES.plugins):
        score = scored(Scoring(chosen.pool.learners, chosen.setting, chosen.pool.target), name)
        rows[f"score {name}"] = rows["learner"].map(score["value"])
        columns[f"score {name}"] = number(SCORES[name].marked, form="%.3f")
        faults += [(SCORES[name].label, cause) for cause in score["reason"].mode()[:1]]
    if rows["cas"].isna().any():
        columns["reason"] = "Why not ranked"
    table(rows, "ranking", columns, lambda row: change(chosen, learner=row["learner"]), 12)
    if any(SCORES[name].needs_target for name in SCORES.plugins):
        note("* needs images of the [[held-out]] domain, though not their labels.")
    for label, cause in faults:
        note("<b>{}</b> lacks values. {}", label, message(cause))
    if rows["seed"].nunique() > 1:
        _over_seeds(chosen, rows)


def _over_seeds(chosen: Selection, rows: pd.DataFrame) -> None:
    means = over_seeds(rows, chosen.pool.learners)
    heading("Mean ± deviation over seeds")
    firsts = [x for x in chosen.pool.learners if x.id in set(means["learner"])]
    means["label"] = means["learner"].map(learner_labels(firsts))
    columns = {"label": "Model", "seeds": number("Seeds", form="%d")}
    for name, (label, _, form) in _METRICS.items():
        means[f"{name}_text"] = with_deviation(means, name, form)
        columns[f"{name}_text"] = label
    table(means, "seeds", columns)


def side_by_side(chosen: Selection, rows: pd.DataFrame) -> None:
    by_id = rows.set_index("learner")
    labels = by_id["label"].to_dict()
    if len(labels) < 2:
        note("A comparison needs two models.")
        return
    first = chosen.learner.id if chosen.learner.id in labels else next(iter(labels))
    rivals = [learner for learner in labels if learner != first]
    second = asked if (asked := st.query_params.get("versus", "")) in rivals else rivals[0]
    hold(versus=second)
    learners = {learner.id: learner for learner in chosen.pool.learners}
    sides = (("learner", first, list(labels)), ("versus", second, rivals))
    for column, (name, shown, options) in zip(st.columns(2, gap="medium"), sides, strict=True):
        with column.container(border=True, height="stretch"), section():
            st.selectbox(
                name.capitalize(),
                options,
                format_func=labels.__getitem__,
                label_visibility="collapsed",
                **bound(f"side-{name}", shown, partial(_choose, chosen, name)),
            )
            with st.container(horizontal=True):
                for key, (label, term, form) in _METRICS.items():
                    if pd.notna(value := by_id.loc[shown, key]):
                        st.metric(label, format(value, form), help=TERMS[term])
            drift = Drift(learners[shown], chosen.setting, chosen.chosen_pair)
            note("{}", drift_finding(drift))
            figure, _, _ = similarity_figure(drift, legible_classes(chosen))
            chart(figure, f"similarity-{name}", height=400)


def ties(chosen: Selection) -> None:
    """Nothing where CAS is no guide: the sentence would crown its first model."""
    if why_cas_misleads(chosen.study, chosen.pool):
        return
    if agreed("Find the ties", certainty_seconds(chosen.pool, chosen.setting)):
        rows = qualified(chosen)
        with st.container(horizontal=True, vertical_alignment="center"):
            if rows["cas_low"].notna().any():
                note("{}", tie_sentence(rows))
            else:
                note("Ties cannot be found. {}", message(rows["interval_reason"].mode().iloc[0]))
            link(chosen, "Evidence", "See the intervals", view="Ties")


def cautioned(chosen: Selection, rows: pd.DataFrame) -> None:
    shown = [x for x in chosen.pool.learners if x.id in set(rows["learner"])]
    found = [(chosen.labels[x.id], caution) for x in shown for caution in cautions(x)]
    if found:
        with st.expander(counted(len(found), "warning"), len(found) <= _MOST_WARNINGS_OPEN):
            for label, caution in found:
                warning("<b>{}</b>: {}", label, message(caution))


def failures(chosen: Selection) -> None:
    failed = [(x, x.failure) for x in chosen.pool.learners if x.failure]
    if failed:
        heading("Failed models")
    for learner, failure in failed:
        cause = "" if read_only() else message(failure.message)  # it may name a path
        warning("<b>{}</b> failed. {}", chosen.labels[learner.id], cause)
        if failure.log and not read_only():
            st.expander("Its log").code(failure.log, language=None)


def _choose(chosen: Selection, name: str, value: str) -> None:
    change(chosen, **{name: value})


def twin_maps(chosen: Selection) -> None:
    """Call it last. Without weights or images it shows nothing, and starts no worker."""
    columns = twin_columns(chosen.fold, chosen.learner, chosen.setting)
    domain, pixels = chosen.fold.target or chosen.fold.sources[-1], None
    if columns:
        with suppress(CasError):
            pictures = varied_pictures(chosen.study, columns[0].learner, domain, _PICTURES)
            pixels = pixels_of(pictures, columns[0].learner) if pictures else None
    if pixels is None:
        return
    heading("Where CIRL and ERM look")
    try:
        with st.spinner("Drawing their maps. The first answer takes longest."):
            sheet = map_sheet(chosen.study, columns, pictures, None)
    except CasError as error:  # it may name a path
        note("The maps cannot be drawn. {}", "" if read_only() else message(error))
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        note(
            "On {} from {}, {} share <b>{:.0%}</b> of their [[overlap|attention]]. "
            f"[[{columns[0].method}|Evidence]] for the predicted class {{}}",
            counted(len(pictures), "image"),
            domain,
            listed(column.title for column in columns),
            shared_attention(sheet, 0, 1),
            Markup(legend_html(signed=False)),
        )
        beside = ",".join(column.learner.id for column in columns)
        link(chosen, "Attention", "See more maps", beside=beside)
    st.html(f"<style>{GRID_STYLE}</style>")
    st.html(grid_html(sheet_blocks(sheet), OPACITY))
