"""The report's sections. Each takes the summary and the setting, and returns HTML."""

from contextlib import suppress

from cas_core.attention.grid import (
    OPACITY,
    Block,
    Heading,
    Tile,
    column_tiles,
    grid_html,
    legend_html,
)
from cas_core.attention.maps import map_sheet
from cas_core.audit import census
from cas_core.circuits import comparison
from cas_core.circuits.comparison import Side
from cas_core.circuits.drawing import Emphasis, scene
from cas_core.circuits.drift import (
    MOST_LEGIBLE,
    Drift,
    drift_finding,
    drift_views,
    featured,
    notable,
    similarity_figure,
)
from cas_core.display.heatmaps import Axis, Shading, heatmap
from cas_core.display.text import Markup, render, table
from cas_core.display.theme import ORANGES
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import FAILS_BELOW
from cas_core.estimates.history import change_sentence, history_figure, history_of
from cas_core.ranking.accuracy_table import accuracy_html, accuracy_table
from cas_core.ranking.backtest import (
    WITHIN_BACKBONE,
    backtest,
    coverage,
    leaders,
    plugin_faults,
    score_labels,
)
from cas_core.ranking.figures import correlations
from cas_core.ranking.scores import is_variant_of_cas
from cas_core.ranking.table import ranking
from cas_core.report.cards import rivals_table
from cas_core.report.opening import compared_columns, pictures_of
from cas_core.report.sentences import how_it_was_chosen
from cas_core.report.summary import CLASSES_NAMED, Summary
from cas_core.settings.measurements import Setting
from cas_core.study.learner import Learner
from cas_core.study.pictures import Picture, shown_pixels

_MEANS = {"Score": "", "Mean [[ρ]]": ".2f", "Within a backbone": ".2f", "Mean [[regret]]": ".1%"}


def method(summary: Summary, setting: Setting) -> Markup:
    """Return how the first page's figures were worked out."""
    choice = how_it_was_chosen(summary)
    return render("method.html", summary=summary, choice=choice, fails_below=FAILS_BELOW)


def has_history(summary: Summary) -> bool:
    """Return whether the model has been assessed more than once."""
    return len(history_of(summary.study, summary.learner)) > 1


def history(summary: Summary, setting: Setting) -> Markup:
    """Return the model's figures on each assessed folder, and the latest change."""
    snapshots = history_of(summary.study, summary.learner)
    change = change_sentence(*snapshots[-2:])
    return render("history.html", change=change, figure=history_figure(snapshots))


def heatmaps(summary: Summary, setting: Setting) -> Markup:
    """Return the matrix S beside the confusion, for each pair of domains."""
    learner, panels = summary.learner, {}
    confused = [learner.classes.index(weak.confused_with) for weak in summary.shown]
    shading = Shading("share", ".0%", ORANGES, zeros=False)
    for drift in drift_views(learner, setting):
        shown = sorted(notable(drift, MOST_LEGIBLE, [*summary.at_risk, *confused]))
        rows, columns = (Axis(learner.classes, x, shown) for x in ("True class", "Predicted"))
        panels[_title(drift)] = {
            "finding": drift_finding(drift),
            "similarity": similarity_figure(drift, shown)[0],
            "confusion": heatmap(drift.confusion_shares, rows, columns, shading),
            "shown": len(shown),
        }
    model = summary.labels[learner.id]
    return render("drift.html", model=model, classes=len(learner.classes), panels=panels)


def circuit_diffs(summary: Summary, setting: Setting) -> Markup:
    """Return the circuits of the weakest classes, each in two domains."""
    study, panels = summary.study, {}
    drift = summary.drift(setting)
    learner, setting = drift.learner, drift.setting
    if not drift.pairs:
        drift = drift_views(learner, setting)[0]
    emphasis = Emphasis(study.unit_names.get(learner.id, {}))
    is_absent = summary.report.classes["verdict"] == "absent"
    drifting = [x for x in featured(learner, setting, [], len(is_absent)) if not is_absent[x]]
    for index in summary.at_risk or drifting[:CLASSES_NAMED]:
        name = learner.classes[index]
        first, second = (Side(domain, name) for domain in drift.pair_of(index, index))
        graph = comparison.compare(learner, first, second, setting)
        panels[name] = {
            "finding": comparison.comparison_finding(graph),
            "lost_by_chance": comparison.lost_by_chance(learner, first, setting),
            "domain": first.domain,
            "scene": scene(graph, emphasis) if graph else None,
        }
    return render("circuits.html", panels=panels, units=learner.units_of(setting))


def attention(summary: Summary, setting: Setting) -> Markup:
    """Return the first page's pictures from each domain, over their attention maps."""
    learner, index = summary.learner, summary.featured
    name = None if index is None else learner.classes[index]
    try:
        found = [
            (tile, each)
            for tile in summary.tiles
            for each in pictures_of(summary, tile.domain, tile.images)
        ]
    except Undefined:
        raise
    except CasError as error:  # its words name a folder, which is no reader's business
        raise Undefined("The images were not at hand when this report was written.") from error
    if not found:
        raise Undefined("There is no image that the model did not train on.")
    pictures = [picture for _, picture in found]
    captions = [f"{name}?" if name and tile.is_estimated else name or "" for tile, _ in found]
    rows = [list(map(Tile, shown_pixels(pictures, learner), captions))]
    columns = []
    with suppress(CasError):
        sheet = map_sheet(summary.study, compared_columns(summary, setting), pictures, index)
        columns = list(sheet.columns)
        rows += [column_tiles(sheet, number) for number in range(len(columns))]
    grid = grid_html([Block([_heading(each, learner) for each in pictures], rows)], OPACITY)
    legend = legend_html(signed=False)
    return render("attention.html", name=name, grid=grid, legend=legend, columns=columns)


def _title(drift: Drift) -> str:
    if drift.first is None:
        return "Mean of source pairs"
    return " → ".join(drift.ends) + ("" if drift.is_scored else " (new)")


def _heading(picture: Picture, learner: Learner) -> Heading:
    return Heading(picture.domain, "source" if picture.domain in learner.fold.sources else "new")


def models(summary: Summary, setting: Setting) -> Markup:
    """Return the accuracies that chose the model, and the fold's models by CAS."""
    rows = ranking(summary.fold.pools, setting).dropna(subset="cas")
    columns = {"Model": "", "[[CAS]]": ".3f", "Rank in its [[pool]]": "d", "Source accuracy": ".1%"}
    cells = [
        (summary.labels[x.learner], x.cas, x.rank, x.source_accuracy) for x in rows.itertuples()
    ]
    return render(
        "models.html",
        choice=how_it_was_chosen(summary),
        rivals=rivals_table(summary),
        rows=rows,
        table=table(columns, cells),
    )


def accuracy(summary: Summary, setting: Setting) -> Markup:
    """Return every model's accuracy on each held-out domain."""
    return accuracy_html(accuracy_table(summary.study))


def back_test(summary: Summary, setting: Setting) -> Markup:
    """Return how well each score predicts held-out accuracy, at the paper's setting."""
    if not summary.track_record:
        raise Undefined("A back-test needs results on a held-out domain, and there are none.")
    rows = backtest(summary.tested_pools, Setting())
    rows = rows[~rows["score"].map(is_variant_of_cas)]
    labels = score_labels(rows)
    means = leaders(rows)[["mean ρ", WITHIN_BACKBONE, "mean regret"]].rename(labels)
    covered = coverage(rows)
    return render(
        "back_test.html",
        figure=None if means.empty else correlations(rows.assign(label=rows["score"].map(labels))),
        means=table(_MEANS, means.itertuples()),
        scores=len(means),
        models=covered.models,
        backbones=covered.backbones,
        faults=plugin_faults(rows),
    )


def settings(summary: Summary, setting: Setting) -> Markup:
    """Return the data, the training and the circuits' settings, and the method's limits."""
    study, fold = summary.study, summary.fold
    return render(
        "settings.html",
        study=study,
        fold=fold,
        census=census(study, fold),
        learner=summary.learner,
        setting=setting,
    )
