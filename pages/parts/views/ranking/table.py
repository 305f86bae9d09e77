"""The parts of the Ranking page: filters, the table, two models side by side, and failures."""

from collections.abc import Callable
from functools import partial

import pandas as pd
import streamlit as st

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.classes.rates import source_balanced_accuracy
from cas_core.analysis.models.cautions import cautions
from cas_core.analysis.models.certainty import certainty_seconds
from cas_core.analysis.models.lead import why_cas_misleads
from cas_core.analysis.models.scores import SCORES, Scoring, measured, score_names, scored
from cas_core.analysis.models.seeds import over_seeds, with_deviation
from cas_core.figures.similarity import similarity_figure
from cas_core.report.drift_text import drift_finding
from cas_core.report.glossary import TERMS
from cas_core.report.markup import counted, message
from cas_core.spec.objectives import objective_label
from cas_core.study.labels import learner_labels
from pages.parts.shell.access import read_only
from pages.parts.shell.frame import section
from pages.parts.shell.links import bound, change, hold, link
from pages.parts.shell.progress import agreed
from pages.parts.shell.selection import Selection
from pages.parts.views.ranking.columns import ACCURACY, labelled, with_scores
from pages.parts.widgets.charts import chart
from pages.parts.widgets.rankings import qualified, tie_sentence
from pages.parts.widgets.scores import LEADING, is_variant_of_cas
from pages.parts.widgets.similarity import legible_classes
from pages.parts.widgets.tables import number, percent, table
from pages.parts.widgets.text import heading, note, warning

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
