"""The report's sections on all learners: the ranking, the back-test, and settings and limits."""

from contextlib import suppress

import pandas as pd

from cas_core.analysis.models.backtest import backtest, summary
from cas_core.analysis.models.briefing import Briefing
from cas_core.analysis.models.ranking import ranking
from cas_core.analysis.models.recommended import recommended
from cas_core.analysis.models.scores import SCORES, measured
from cas_core.errors import Undefined
from cas_core.figures.evidence import correlations
from cas_core.report.blocks import beside, caption, plot, table
from cas_core.report.markup import Markup, counted, joined, listed, markup
from cas_core.report.trial_table import trial_table
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner

_LIMITS = (
    "The model is chosen on validation images of the domains that it knows. Its accuracy there "
    "is a little high, since the same images chose it, and is no forecast for a new domain.",
    "The back-test rests on a few domains, and on models trained with one domain fewer. A new "
    "domain may be harder than any of them.",
    "[[CAS]] orders models within a [[pool]]. It is no estimate of accuracy, and tends to be lower "
    "for a transformer, whose classes share their attention heads.",
    "[[drift|Drift]] and [[entangled|entanglement]] describe circuits. A class can drift and be "
    "named correctly, and an entangled pair need not be confused.",
)


def models(briefing: Briefing, setting: Setting) -> Markup:
    fold, advice = briefing.fold, {}
    with suppress(Undefined):
        advice = {each.id: "tied" for each in briefing.choice.tied}
        advice[briefing.choice.learner.id] = "★ take"
    rows = ranking(fold.pools, setting).drop_duplicates("learner")
    rows["ranked"] = rows.groupby("pool")["rank"].transform("count")
    rows["first"] = rows["learner"] == briefing.learner.id
    rows["score"] = rows["learner"].map(measured(fold.learners, recommended)["value"])
    rows = rows.sort_values(["first", "score"], ascending=False)
    columns = {"Model": "", "Advice": "", "[[recommended|Sturdiness]]": ".3f"}
    columns |= {"[[source accuracy|On known domains]]": ".1%"}
    columns |= {"[[held-out accuracy|On the held-out one]]": ".1%"} if fold.target else {}
    columns |= {"[[CAS]]": ".3f", "CAS rank in its [[pool]]": "s"}
    lines = (
        (
            markup("<b>{}</b>" if row.first else "{}", briefing.labels[row.learner]),
            advice.get(row.learner, "" if row.status == "trained" else row.status),
            row.score,
            row.source_accuracy,
            *([row.target_accuracy] if fold.target else []),
            row.cas,
            None if pd.isna(row.rank) else f"{row.rank} of {row.ranked}",
        )
        for row in rows.itertuples()
    )
    opening = markup(
        "<p>{} learned from {}. [[CAS]] is a second opinion that looks only at circuits: it is "
        "higher where each class keeps its own circuit from one domain to the next.</p>",
        counted(len(rows), "model"),
        listed(fold.sources, most=8),
    )
    return joined([opening, table(columns, lines)])


def back_test(briefing: Briefing, setting: Setting) -> Markup:
    if not briefing.trials:
        raise Undefined("A back-test needs results on a held-out domain, and there are none.")
    parts = [
        markup(
            "<p>Each row leaves one domain out of training, gives the advice above from the other "
            "domains alone, and then checks it on that domain.</p>"
        ),
        trial_table(briefing),
    ]
    rows = backtest(briefing.evidence, setting)
    if rows["spearman"].notna().any():
        parts += [markup("<h3>Would another score have chosen better?</h3>"), _scores(rows)]
    return joined(parts)


def settings(briefing: Briefing, setting: Setting) -> Markup:
    learner, catalog = briefing.learner, briefing.fold.catalog
    images = sum(sum(counts.values()) for counts in catalog.counts.values())
    facts = {
        "Study": briefing.study.description,
        "Data": markup(
            "{} of {} in {}; {} skipped",
            counted(images, "image"),
            counted(len(catalog.classes), "class", "classes"),
            listed(catalog.domains, most=12),
            counted(len(catalog.problems), "file"),
        ),
        "Model": markup("<code>{}</code>", learner.id),
        "Training": _training(learner),
        "Circuits": _circuits(learner, setting),
    }
    terms = joined(markup("<dt>{}</dt><dd>{}</dd>", *fact) for fact in facts.items() if fact[1])
    limits = joined(markup(f"<li>{limit}</li>") for limit in _LIMITS)
    return markup("<dl>{}</dl><ul>{}</ul>", terms, limits)


def _scores(rows: pd.DataFrame) -> Markup:
    labels = {name: score.label + " *" * score.needs_target for name, score in SCORES.items()}
    means = summary(rows).dropna(subset="mean ρ").sort_values("mean ρ", ascending=False)
    lines = zip(means.index.map(labels), means["mean ρ"], 100 * means["mean regret"], strict=True)
    figure = correlations(rows.assign(label=rows["score"].map(labels)))
    columns = {"Score": "", "Mean [[ρ]]": ".2f", "[[regret|Regret]], points": ".1f"}
    remark = caption(
        "[[ρ]] is 1 where a score orders the models as their held-out accuracy does. It rests on "
        "at most {} of one [[pool]] in each domain, so small gaps are chance. * needs images of "
        "the held-out domain.",
        counted(rows["learners"].max(), "model"),
    )
    return joined([beside(plot(figure, 130 + 25 * len(means)), table(columns, lines)), remark])


def _training(learner: Learner) -> str:
    spec, recipe = learner.spec, learner.spec.recipe
    opening = f"{spec.backbone} at {recipe.preprocessing.size} px"
    if learner.record.added:
        return f"{opening}, trained elsewhere"
    length = counted(recipe.steps, "step") if recipe.steps else counted(recipe.epochs, "epoch")
    return (
        f"{opening}, {f'adapters at r = {spec.ratio}' if spec.ratio else 'all weights'}; {length} "
        f"of {recipe.batch_size} images a domain; learning rate {recipe.learning_rate:g}; "
        f"seed {spec.seed}"
    )


def _circuits(learner: Learner, setting: Setting) -> Markup:
    if learner.method is None:
        return markup("Not measured")
    return markup(
        "[[K]] = {}, [[ε]] = {:g}, {} [[kernel]], [[effect]] <code>{}</code>; measured in the mode "
        "<code>{}</code> on up to {} images a class",
        setting.k,
        setting.epsilon,
        setting.kernel.replace("_", " "),
        setting.effect,
        learner.method.mode,
        learner.method.images_per_class,
    )
