"""The report's sections on one model's classes: heatmaps, circuit diffs and attention maps."""

from contextlib import suppress

from cas_core.analysis.attention.gallery import Gallery, Picture, pixels_of
from cas_core.analysis.attention.map_columns import Column
from cas_core.analysis.circuits import comparison
from cas_core.analysis.circuits.comparison import Side
from cas_core.analysis.circuits.key_units import key_units
from cas_core.analysis.classes.class_order import featured, notable
from cas_core.analysis.classes.drift import Drift, drift_views
from cas_core.analysis.classes.risks import NAMED, confused_pairs
from cas_core.analysis.classes.unit_kinds import kind_to_show
from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import CasError, Undefined
from cas_core.figures.circuit_scene import Emphasis, scene
from cas_core.figures.heatmaps import Axis, Shading, heatmap
from cas_core.figures.map_grid import OPACITY, Block, Heading, Tile, grid_html, legend_html
from cas_core.figures.map_layout import column_tiles
from cas_core.figures.similarity import MOST_LEGIBLE, similarity_figure
from cas_core.figures.theme import ORANGES
from cas_core.jobs.crops import portraits
from cas_core.jobs.maps import map_sheet
from cas_core.report.drift_text import drift_finding
from cas_core.report.markup import Markup, markup
from cas_core.report.rendering import render
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner

_MOST_DOMAINS = 6
_PICTURES = 8


def heatmaps(briefing: Briefing, setting: Setting) -> Markup:
    learner, panels = briefing.learner, {}
    confused = [index for pair in confused_pairs(learner) for index in pair[:2]]
    shading = Shading("share", ".0%", ORANGES, zeros=False)
    for drift in drift_views(learner, setting):
        shown = sorted(notable(drift, MOST_LEGIBLE, [*briefing.at_risk, *confused]))
        rows, columns = (Axis(learner.classes, x, shown) for x in ("True class", "Predicted"))
        panels[_title(drift)] = {
            "finding": drift_finding(drift),
            "similarity": similarity_figure(drift, shown)[0],
            "confusion": heatmap(drift.confusion_shares, rows, columns, shading),
            "shown": len(shown),
        }
    model = briefing.labels[learner.id]
    return render("drift.html", model=model, classes=len(learner.classes), panels=panels)


def circuit_diffs(briefing: Briefing, setting: Setting, images: bool = False) -> Markup:
    study, panels = briefing.study, {}
    drift = briefing.drift(setting, kind_to_show(study, briefing.learner, briefing.domain))
    learner = drift.learner
    if not drift.pairs:
        drift = drift_views(learner, setting)[0]
    emphasis = Emphasis(study.unit_names.get(learner.id, {}))
    for index in featured(learner, setting, briefing.at_risk, NAMED):
        name = learner.classes[index]
        first, second = (Side(domain, name) for domain in drift.pair_of(index, index))
        graph = comparison.compare(learner, first, second, setting)
        key = key_units(learner, first, second, setting)
        shown = portraits(study, learner, list(key.effects), index, images)
        panels[name] = {
            "finding": Markup(comparison.finding(graph, lambda text: markup("<b>{}</b>", text))),
            "lost_by_chance": comparison.lost_by_chance(learner, first, setting),
            "domain": first.domain,
            "scene": scene(graph, emphasis, key, shown) if graph else None,
        }
    return render("circuits.html", panels=panels, units=learner.units)


def attention(briefing: Briefing, setting: Setting) -> Markup:
    learner = briefing.learner
    (index,) = featured(learner, setting, briefing.at_risk, 1)
    name = learner.classes[index]
    try:
        pictures = _pictures(briefing, index)
        pixels = pixels_of(pictures, learner)
    except Undefined:
        raise
    except CasError as error:  # its words name a folder, which is no reader's business
        raise Undefined("The images were not at hand when this report was written.") from error
    headings = [_heading(picture, learner) for picture in pictures]
    rows = [[Tile(each, name) for each in pixels]]
    legend = None
    with suppress(CasError):
        rows.append(column_tiles(map_sheet(briefing.study, [Column(learner)], pictures, index), 0))
        legend = legend_html(signed=False)
    grid = grid_html([Block(headings, rows)], OPACITY)
    return render("attention.html", name=name, grid=grid, legend=legend)


def _title(drift: Drift) -> str:
    if drift.pair is None:
        return "Mean of source pairs"
    return " → ".join(drift.pair) + ("" if drift.is_scored else " (held out)")


def _pictures(briefing: Briefing, index: int) -> list[Picture]:
    """The first of each domain, which are a fair draw."""
    learner = briefing.learner
    domains = learner.domains[:_MOST_DOMAINS]
    galleries = (Gallery(briefing.study, [learner], domain, index) for domain in domains)
    found = [p for gallery in galleries for p in gallery.pictures()[: _PICTURES // len(domains)]]
    if not found:
        raise Undefined("There is no image of this class that the model did not train on.")
    return found


def _heading(picture: Picture, learner: Learner) -> Heading:
    return Heading(
        picture.domain, "source" if picture.domain in learner.fold.sources else "held out"
    )
