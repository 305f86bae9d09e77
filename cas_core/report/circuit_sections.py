"""The report's sections on one learner's classes: heatmaps, circuit diffs and attention maps."""

from contextlib import suppress
from itertools import combinations

from cas_core.analysis.attention.gallery import Gallery, Picture, pixels_of
from cas_core.analysis.attention.map_columns import Column
from cas_core.analysis.circuits import comparison
from cas_core.analysis.circuits.comparison import Side
from cas_core.analysis.classes.class_order import notable
from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.classes.risks import NAMED, confused_pairs
from cas_core.analysis.models.briefing import Briefing
from cas_core.errors import CasError, Undefined
from cas_core.figures.circuit_scene import Emphasis
from cas_core.figures.heatmaps import Axis, Shading, heatmap
from cas_core.figures.map_grid import Block, Heading, Tile, grid_html, legend_html
from cas_core.figures.map_layout import column_tiles
from cas_core.figures.similarity import MOST_LEGIBLE, similarity_figure
from cas_core.figures.theme import ORANGES
from cas_core.jobs.maps import map_sheet
from cas_core.report.blocks import beside, caption, circuit, plot, switch
from cas_core.report.drift_text import drift_finding
from cas_core.report.markup import Markup, joined, markup
from cas_core.spec.measure import Setting
from cas_core.study.learner import Learner

_MOST_VIEWS = 16
_MOST_DOMAINS = 6
_PICTURES = 8
_OPACITY = 0.6


def heatmaps(briefing: Briefing, setting: Setting) -> Markup:
    learner, panels = briefing.learner, {}
    for name, drift in _drifts(learner, setting).items():
        shown = _shown_classes(briefing, drift)
        axes = (Axis(learner.classes, title, shown) for title in ("True class", "Named as"))
        shading = Shading("share", ".0%", ORANGES, zeros=False)
        mistakes = heatmap(drift.confusion_shares, next(axes), next(axes), shading)
        cut = caption("The {} most notable of {} classes.", len(shown), len(learner.classes))
        height = 400 if len(shown) <= 12 else 480
        panels[name] = joined(
            [
                markup("<p>{}</p>", drift_finding(drift)),
                beside(
                    markup("<h3>How alike circuits are</h3>{}", _similarity(drift, shown, height)),
                    markup("<h3>What it names each class</h3>{}", plot(mistakes, height)),
                ),
                cut if len(shown) < len(learner.classes) else "",
            ]
        )
    opening = markup(
        "<p>A [[circuit]] is the part of <b>{}</b> that matters most for one class in one domain. "
        "On the left, a pale cell on the diagonal is a class whose circuit changes between "
        "domains: it [[drift|drifts]]. A dark cell elsewhere is two classes that share "
        "[[unit|units]]. On the right are its real answers.</p>",
        briefing.labels[learner.id],
    )
    return joined([opening, switch("Domains", panels)])


def circuit_diffs(briefing: Briefing, setting: Setting) -> Markup:
    learner, panels = briefing.learner, {}
    drift = next(iter(_drifts(learner, setting).values()))
    emphasis = Emphasis(briefing.study.unit_names.get(learner.id, {}))
    for index in _featured(briefing, setting):
        name = learner.classes[index]
        first, second = (Side(domain, name) for domain in drift.pair_of(index, index))
        graph = comparison.compare(learner, first, second, setting)
        said = Markup(comparison.finding(graph, lambda text: markup("<b>{}</b>", text)))
        lost = comparison.lost_by_chance(learner, first, setting)
        chance = " By [[noise|chance]] it loses {} between two halves of the images in {}."
        words = markup("{}{}", said, "" if lost is None else markup(chance, lost, first.domain))
        panels[name] = markup("<p>{}</p>{}", words, circuit(graph, emphasis, 460) if graph else "")
    return switch("Class", panels)


def attention(briefing: Briefing, setting: Setting) -> Markup:
    learner, index = briefing.learner, _featured(briefing, setting)[0]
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
    try:
        sheet = map_sheet(briefing.study, [Column(learner)], pictures, index)
    except CasError:
        remark = caption("There are no maps: the model's weights could not be loaded.")
    else:
        rows.append(column_tiles(sheet, 0))
        remark = caption(
            "{} [[Grad-CAM]]. Under each map are the model's answer and its confidence.",
            Markup(legend_html(signed=False)),
        )
    grid = Markup(grid_html([Block(headings, rows)], _OPACITY))
    opening = "<p>Images of <b>{}</b> that it did not train on, and what in them speaks for it.</p>"
    return joined([markup(opening, name), grid, remark])


def _similarity(drift: Drift, shown: list[int], height: int) -> Markup:
    return plot(similarity_figure(drift, shown)[0], height)


def _drifts(learner: Learner, setting: Setting) -> dict[str, Drift]:
    """The mean over the sources, then the pairs of domains that are measured."""
    drifts = {"Mean of source pairs": Drift(learner, setting)} if learner.source_pairs else {}
    sources = learner.fold.sources
    for pair in combinations(learner.sources_first, 2):
        if len(drifts) < _MOST_VIEWS and all(learner.has("effects", domain) for domain in pair):
            name = " → ".join(pair) + " (held out)" * (pair[1] not in sources)
            drifts[name] = Drift(learner, setting, pair)
    if not drifts:
        raise Undefined("Circuits have not been measured in two domains.")
    return drifts


def _shown_classes(briefing: Briefing, drift: Drift) -> list[int]:
    named = [index for pair in confused_pairs(briefing.learner) for index in pair[:2]]
    return sorted(notable(drift, MOST_LEGIBLE, [*briefing.at_risk, *named]))


def _featured(briefing: Briefing, setting: Setting) -> list[int]:
    """The classes at risk, filled up with those that drift most."""
    classes = list(briefing.at_risk)
    with suppress(Undefined):
        classes += next(iter(_drifts(briefing.learner, setting).values())).order.tolist()
    return list(dict.fromkeys(classes))[:NAMED] or [0]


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
        picture.domain, "known" if picture.domain in learner.fold.sources else "held out"
    )
