"""The report's sections on all models: ranking, accuracy, back-test, and settings and limits."""

from cas_core.analysis.audit.census import census
from cas_core.analysis.models.accuracy_table import accuracy_table
from cas_core.analysis.models.backtest import (
    WITHIN_BACKBONE,
    backtest,
    coverage,
    leaders,
    plugin_faults,
    score_labels,
)
from cas_core.analysis.models.briefing import Briefing
from cas_core.analysis.models.ranking import by_recommendation
from cas_core.errors import Undefined
from cas_core.figures.evidence import correlations
from cas_core.report.accuracy_text import accuracy_html
from cas_core.report.advice import chosen_on
from cas_core.report.cards import rivals_table
from cas_core.report.markup import Markup
from cas_core.report.rendering import render, table
from cas_core.report.trial_table import trial_table
from cas_core.spec.measure import Setting

_MEANS = {"Score": "", "Mean [[ρ]]": ".2f", "Within a backbone": ".2f", "Mean [[regret]]": ".1%"}


def models(briefing: Briefing, setting: Setting) -> Markup:
    rows = by_recommendation(briefing.fold, setting)
    choice, rivals = chosen_on(briefing), rivals_table(briefing)
    return render("models.html", briefing=briefing, rows=rows, choice=choice, rivals=rivals)


def accuracy(briefing: Briefing, setting: Setting) -> Markup:
    return accuracy_html(accuracy_table(briefing.study))


def back_test(briefing: Briefing, setting: Setting) -> Markup:
    if briefing.track_record is None:
        raise Undefined("A back-test needs results on a held-out domain, and there are none.")
    rows = backtest(briefing.evidence, setting)
    labels = score_labels(rows)
    means = leaders(rows)[["mean ρ", WITHIN_BACKBONE, "mean regret"]].rename(labels)
    covered = coverage(rows)
    return render(
        "back_test.html",
        trials=trial_table(briefing.track_record),
        figure=None if means.empty else correlations(rows.assign(label=rows["score"].map(labels))),
        means=table(_MEANS, means.itertuples()),
        scores=len(means),
        models=covered.models,
        backbones=covered.backbones,
        faults=plugin_faults(rows),
    )


def settings(briefing: Briefing, setting: Setting) -> Markup:
    study, fold = briefing.study, briefing.fold
    return render(
        "settings.html",
        study=study,
        fold=fold,
        census=census(study, fold),
        learner=briefing.learner,
        setting=setting,
    )
