"""The sentences that open the Mistakes page, and the evidence that they rest on.

Pages of image cards. The pictures come at once, and their attention maps last.

The confusion matrix and the circuits' similarity, side by side, with one chosen cell.

The images of the chosen cell, or of all mistakes, in the order of their doubt.

Below the images: handing the doubtful ones to a person, and the tables of classes.

A second model beside the chosen one: their recalls, and the images that only one gets wrong.
"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.attention.cards import IMAGE_CARD_STYLE, Card, cards_html
from cas_core.attention.columns import USUAL_METHOD, Column
from cas_core.attention.grid import GRID_STYLE as RAMP_STYLE
from cas_core.attention.grid import legend_html
from cas_core.attention.maps import map_sheet
from cas_core.circuits.domains import circuit_figure
from cas_core.circuits.drift import Drift
from cas_core.display.glossary import TERMS
from cas_core.display.heatmaps import place
from cas_core.display.text import Markup, counted, markdown_text, markup, message
from cas_core.errors import CasError, Undefined
from cas_core.estimates.class_report import ClassReport, Ids
from cas_core.estimates.figures import confusion_figure, recall_changes, review_figure
from cas_core.estimates.mistakes import (
    MOST_SENT,
    Cell,
    Mistakes,
    Rivals,
    mistakes_of,
    possible_rivals,
    review_curve,
    rivals,
    sent_for_review,
)
from cas_core.settings.base import key_of
from cas_core.settings.requests import ExtendRequest
from cas_core.settings.tasks import Values
from cas_core.study.pictures import Picture, pictures_in, pixels_of
from pages.parts.activity import offer
from pages.parts.charts import Click, chart
from pages.parts.frame import section
from pages.parts.labelling import RANDOM
from pages.parts.links import bound, change, choice, hold, in_url, link, read_only
from pages.parts.new_domains import link_to_domain, offer_features
from pages.parts.pictures import images_or_link, reading_images
from pages.parts.selection import Selection
from pages.parts.widgets import csv_button, finding, heading, note, number, percent, say, table

MEASURED, ESTIMATED = "Measured", "Estimated"


_A_PAGE = {True: 10, False: 16}  # two rows, with maps and without
_PAGER_WIDTH = 280
_MAPPED = "mapped-cards"


_MOST_SHOWN = 10  # as many as a heatmap prints numbers for
_HEIGHT, _TALL = 290, 470


_SCOPES = {"cell": "This cell", "mistakes": "All mistakes", "all": "All images"}
_ORDERS = {"most": "Most doubt first", "least": "Least doubt first"}


_USUALLY_SENT = 20


_MOST_COMPARED = 12
# Whether the chosen model is wrong, and whether the other is.
_GROUPS = {"this": (True, False), "other": (False, True), "both": (True, True)}


def headline(chosen: Selection, found: Mistakes, cell: Cell) -> None:
    finding("On {}, {}.", place_of(chosen), _claim(chosen, found, cell))
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        note("{}", _evidence(chosen, found.class_report))
        best = mistakes_of(chosen.study, chosen.learner, chosen.domain)
        if best.is_estimated:
            link(chosen, "Repair", "Measure it", view=RANDOM)
        elif best.class_report.witnesses:
            choice(chosen, "basis", "Evidence", [MEASURED, ESTIMATED])
        if chosen.domain:
            label = "Before and after" if chosen.learner.record.repaired else "Repair it"
            link(chosen, "Repair", label)
        else:
            link_to_domain(chosen, "Mistakes", "See {}")


def no_figure(chosen: Selection, found: Mistakes) -> None:
    finding("No confident figure can be given for {}.", place_of(chosen))
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        note("{} Here is what the model itself is least sure of.", found.class_report.reason)
        _to_labels(chosen)


def nothing_yet(chosen: Selection, missing: Undefined) -> None:
    label = chosen.labels[chosen.learner.id]
    finding("The mistakes of {} on {} cannot be shown yet.", label, place_of(chosen))
    if not offer_features(chosen, "Without labels, mistakes are estimated from features."):
        say("{}", message(missing))
    if chosen.domain and chosen.learner.has("predictions", chosen.domain):
        _to_labels(chosen)


def place_of(chosen: Selection) -> str:
    return chosen.domain or "the sources"


def _to_labels(chosen: Selection) -> None:
    if st.query_params.get("basis") == ESTIMATED:
        link(chosen, "Mistakes", "Use the labels")
    else:
        link(chosen, "Repair", "Label a random sample", view=RANDOM)


def _claim(chosen: Selection, found: Mistakes, cell: Cell) -> Markup:
    model = (
        "the repaired model" if chosen.learner.record.repaired else chosen.labels[chosen.learner.id]
    )
    share = found.shares[cell]
    true, predicted = (chosen.classes[index] for index in cell)
    size = found.class_report.classes["images"][cell[0]]
    if not share >= 0:
        absent = "there is probably no image" if found.is_estimated else "no counted image is"
        return markup("{} of <b>{}</b>", absent, true)
    if found.is_estimated:
        part = markup("an estimated <b>{:.0%}</b> of the images", share)
    else:
        part = markup("<b>{:,.0f} of {}</b>", found.counts[cell], counted(size, "image"))
    if true == predicted:
        return markup("{} gets {} of <b>{}</b> right", model, part, true)
    return markup("{} takes {} of <b>{}</b> for <b>{}</b>", model, part, true, predicted)


def _evidence(chosen: Selection, found: ClassReport) -> Markup:
    images = counted(found.images, "image")
    if found.basis == "estimated":
        basis = markup("[[estimated]] from {} without using a label", images)
    elif found.basis == "sources":
        basis = markup(
            "on {} from the [[sources alone]]", counted(found.images, "validation image")
        )
    elif chosen.learner.has_seen(str(found.domain)):
        basis = markup("[[measured]] on {} that the repair did not use", images)
    else:
        sample = "a random sample of " * (found.images < len(found.ids))
        basis = markup("[[measured]] on {}{}", sample, images)
    flattered = found.basis == "estimated" and chosen.learner.record.repaired
    return markup(
        "Accuracy <b>{:.0%}</b> (90% interval {:.0%} to {:.0%}), {}.{}",
        *(found.accuracy, found.low, found.high, basis),
        " An estimate flatters a repair." if flattered else "",
    )


class _Page(NamedTuple):
    slot: DeltaGenerator
    legend: DeltaGenerator
    pictures: list[Picture]
    cards: list[Card]
    key: str


def maps_toggle(chosen: Selection) -> None:
    if chosen.learner.folder.has_weights():
        shown = bound("maps", _wants_maps(), lambda on: change(chosen, maps=None if on else 0))
        st.toggle("Attention maps", help=TERMS[USUAL_METHOD], **shown)


class Cards:
    def __init__(self, chosen: Selection) -> None:
        self.chosen = chosen
        self.with_maps = _wants_maps() and chosen.learner.folder.has_weights()
        self._waiting: list[_Page] = []
        st.html(f"<style>{IMAGE_CARD_STYLE}{RAMP_STYLE}</style>")

    def show(
        self, found: Mistakes, rows: Ids, name: str, about: str, rival: Mistakes | None = None
    ) -> None:
        """`name` names the download. The pages start anew whenever `about` changes."""
        if not len(rows):
            return
        listing = found.images(rows)
        if rival:
            listing["other_model"] = rival.images(rows)["predicted"]
        with images_or_link(self.chosen, "Mistakes"), reading_images():
            self._draw(self._page(found.files.iloc[rows], listing, name, about))
            return
        columns = {"path": "Image", "label": "Label", "likely": "Likely", "predicted": "Predicted"}
        columns |= {"other_model": "Other model", "doubt": percent("Doubt", "doubt")}
        filled = listing.columns[listing.notna().any()]
        table(listing, name, {x: columns[x] for x in columns if x in filled}, visible_rows=5)

    def add_maps(self) -> None:
        """Call it last: the first answer of a worker takes seconds."""
        for page in self._waiting:
            self._with_maps(page)

    def _page(self, files: pd.DataFrame, listing: pd.DataFrame, name: str, about: str) -> _Page:
        learner, size = self.chosen.learner, _A_PAGE[self.with_maps]
        pages = ceil(len(files) / size)
        pager = f"page-{name}-{key_of(learner.id, self.chosen.domain, about, pages)}"
        start = (st.session_state.get(pager, 1) - 1) * size
        pictures = pictures_in(self.chosen.study, learner, files[start : start + size])
        rows = listing[start : start + size].itertuples(index=False)
        cards = [Card(x, *row) for x, row in zip(pixels_of(pictures, learner), rows, strict=True)]
        slot = st.container(key=f"cas-cards-{name}").empty()
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            legend = st.container()
            if pages > 1:
                st.pagination(pages, max_visible_pages=5, width=_PAGER_WIDTH, key=pager)
            csv_button(listing, name)
        return _Page(
            slot, legend, pictures, cards, key_of(learner.id, [int(x.id) for x in pictures])
        )

    def _draw(self, page: _Page) -> None:
        with page.legend:
            unsure = " A ? marks a likely class." * any(x.likely for x in page.cards)
            ramp = markup(f" [[{USUAL_METHOD}|Attention]] {{}}", Markup(legend_html(signed=False)))
            note("True → predicted class, and [[doubt]].{}{}", unsure, ramp * self.with_maps)
        if self.with_maps and page.key in st.session_state.get(_MAPPED, ()):
            self._with_maps(page)  # they are at hand, so the cards need not blink
        else:
            page.slot.html(cards_html(page.cards, self.with_maps))
            self._waiting += [page] * self.with_maps

    def _with_maps(self, page: _Page) -> None:
        heats: Sequence[Values | None] = [None] * len(page.cards)
        try:
            column = Column(self.chosen.learner)
            (cells,) = map_sheet(self.chosen.study, [column], page.pictures, None).cells
            heats = [cell.map for cell in cells]
            st.session_state.setdefault(_MAPPED, set()).add(page.key)
        except CasError as error:
            with page.legend:  # an error may name a path
                note("The maps cannot be drawn. {}", "" if read_only() else message(error))
        cards = [card._replace(heat=heat) for card, heat in zip(page.cards, heats, strict=True)]
        page.slot.html(cards_html(cards, with_maps=True))


def _wants_maps() -> bool:
    return st.query_params.get("maps") != "0"


def cell_boxes(chosen: Selection) -> None:
    for name, label in (("cls", "True class"), ("other", "Predicted class")):
        shown = in_url(chosen, name, chosen.params.get(name))
        st.selectbox(
            label, chosen.classes, index=None, placeholder="The largest confusion", **shown
        )


class Matrices:
    """The confusion is drawn at once. The circuits take longer, and wait for `draw_circuits`."""

    def __init__(self, chosen: Selection, found: Mistakes, cell: Cell) -> None:
        self.chosen, self.found, self.cell = chosen, found, cell
        count = len(chosen.classes)
        whole = count > _MOST_SHOWN and st.query_params.get("all") == "1"
        self.shown = list(range(count)) if whole else self._featured()
        self.height = _TALL if whole else _HEIGHT
        figure, self.axis = confusion_figure(found, self.shown)
        left, self.right = st.columns(2, gap="medium")
        with left, st.container(gap="xxsmall"):
            with _title_row():
                basis = "estimated" if found.is_estimated else "measured"
                heading("Confusion, {}", markup(f"[[{basis}]]"))
                if count > _MOST_SHOWN:
                    st.toggle(
                        f"All {count} classes",
                        help=f"Not only the {_MOST_SHOWN} that are confused most. Drag to zoom.",
                        **bound("all", whole, lambda on: change(chosen, all=1 if on else None)),
                    )
            chart(figure, "confusion", self._choose, self.height, self._frame)

    def draw_circuits(self) -> None:
        chosen = self.chosen
        measured = chosen.domain and chosen.learner.has("effects", chosen.domain)
        drift = Drift(chosen.learner, chosen.setting, to=chosen.domain if measured else None)
        with self.right, st.container(gap="xxsmall"), section():
            with (title := _title_row()):
                heading("[[circuit|Circuit]] [[similarity]]")
            if not chosen.learner.effects and chosen.learner.trained:
                self._offer_circuits()
                return
            labelled = bool((self.found.files["y"] >= 0).any())
            figure = circuit_figure(drift, self.shown, labelled)
            chart(figure, "similarity", self._choose, self.height, self._frame)
            with title:
                self._link_to_circuits(drift)

    def _offer_circuits(self) -> None:
        chosen = self.chosen
        note("This model's circuits are not measured yet. They show which units each class uses.")
        if chosen.learner.folder.has_weights():
            request = ExtendRequest(study=chosen.study.name, learner=(chosen.learner.id,))
            offer(chosen.workspace, [request], "Measure its circuits")

    def _link_to_circuits(self, drift: Drift) -> None:
        chosen, (row, column) = self.chosen, self.cell
        if drift.pairs:
            first, second = drift.pair_of(row, row)
            name = chosen.classes[row]
            label = f"Circuits of {markdown_text(name)}"
            link(chosen, "Circuits", label, cls=name, first=first, second=second)
        if drift.pairs and row != column:
            source, domain = drift.pair_of(column, row)
            there = {"cls": name, "other": chosen.classes[column], "first": domain}
            link(chosen, "Circuits", "Units they share", second=source, **there)

    @property
    def _frame(self) -> tuple[int, int] | None:
        return place(self.axis, self.axis, self.cell)

    def _featured(self) -> list[int]:
        """The same classes for as long as they hold the cell, so that a click moves nothing."""
        usual = self.found.featured(_MOST_SHOWN)
        basis = self.found.class_report.basis
        key = f"featured-{self.chosen.learner.id}-{self.chosen.domain}-{basis}"
        if not set(self.cell) <= set(st.session_state.setdefault(key, usual)):
            st.session_state[key] = self.found.featured(_MOST_SHOWN, self.cell)
        return list(st.session_state[key])

    def _choose(self, click: Click) -> None:
        row, column = self.axis.index_of(click.y), self.axis.index_of(click.x)
        if row is not None and column is not None:
            names = self.chosen.classes
            change(self.chosen, cls=names[row], other=names[column], show=None)


def _title_row() -> DeltaGenerator:
    return st.container(
        horizontal=True, vertical_alignment="center", wrap=False, height=30, border=False
    )


def images_view(chosen: Selection, found: Mistakes, cell: Cell | None, cards: Cards) -> None:
    """With no cell, it shows all images."""
    with st.container(horizontal=True, vertical_alignment="center", key="cas-card-tools"):
        title = st.container()
        scope = _pick(chosen, "show", "Images", _SCOPES, 130) if cell else "all"
        order = _pick(chosen, "sort", "Order", _ORDERS, 160)
    cell = cell if scope == "cell" else None
    among = found.in_cell(cell) if cell else found.wrong if scope == "mistakes" else None
    rows = found.by_doubt(among, falling=order == "most")
    with title:
        what = "" if scope == "all" else _described(found, cell)
        heading("{}{}", counted(len(rows), "image"), what)
    if cell and found.is_estimated and found.counts[cell] and not len(rows):
        note("The estimate adds up small chances. No one image most likely belongs in this cell.")
    cards.show(found, rows, "images", f"{scope}-{order}-{cell}")


def _described(found: Mistakes, cell: Cell | None) -> Markup:
    if cell is None:
        return markup(" that the model {}gets wrong", "probably " * found.is_estimated)
    true, predicted = (found.class_report.learner.classes[index] for index in cell)
    of = markup(", likely of {}," if found.is_estimated else " of {}", true)
    return of + (" classified correctly" if true == predicted else f" taken for {predicted}")


def _pick(chosen: Selection, name: str, label: str, options: dict[str, str], width: int) -> str:
    value = asked if (asked := st.query_params.get(name)) in options else next(iter(options))
    st.selectbox(
        label,
        list(options),
        format_func=options.__getitem__,
        label_visibility="collapsed",
        width=width,
        **in_url(chosen, name, value),
    )
    return str(value)


def review_view(chosen: Selection, found: Mistakes) -> None:
    curve, asked = review_curve(found), st.query_params.get("review", "")
    sent = int(asked) if asked in curve.index.astype(str) else _USUALLY_SENT
    row, rows = curve.loc[sent], sent_for_review(found, sent)
    left, right = st.columns([3, 2], gap="large")
    with left:
        figure = review_figure(curve, sent, found.is_estimated)
        chart(figure, "review", lambda click: change(chosen, review=click.custom), 330)
    with right:
        heading("If the most [[doubt|doubtful]] images go to a person")
        st.slider("Sent to a person", 0, MOST_SENT, format="%d%%", **in_url(chosen, "review", sent))
        about = "an estimated " * found.is_estimated
        say(
            "The model keeps <b>{:.0%}</b> of the images and gets {}<b>{:.1%}</b> of those right, "
            "against {:.1%} of all.",
            *(row["kept"], about, row["accuracy"], curve.loc[0, "accuracy"]),
        )
        if len(rows) and row["caught"] > 0:
            caught = "The person sees {}, with {}<b>{:.0%}</b> of the mistakes among them."
            say(caught, counted(len(rows), "image"), about, row["caught"])
        if found.is_estimated:
            note("This curve takes the doubts at their word. Labels would test them.")
        with st.container(horizontal=True):
            csv_button(found.images(rows), "for-review", "The person's images")
            csv_button(curve, "review-curve", "The curve")


def classes_view(chosen: Selection, found: Mistakes) -> None:
    images = number("Images", form="%.0f")
    left, right = st.columns(2, gap="medium")
    with left:
        heading("Classes, the lowest [[recall]] first")
        columns = {"class": "Class", "images": images, "recall": percent("Recall", "recall")}
        table(
            found.classes,
            "classes",
            columns | {"precision": percent("Precision", "precision")},
            lambda row: change(chosen, cls=row["class"], other=None, show=None),
        )
    with right:
        heading("Confusions, the largest first")
        columns = {"class": "Class", "predicted": "Taken for", "images": images}
        table(
            found.confusions.reset_index(drop=True),
            "confusions",
            columns | {"share": percent("Of the class")},
            lambda row: change(chosen, cls=row["class"], other=row["predicted"], show=None),
        )


def compare_view(chosen: Selection, found: Mistakes, cards: Cards) -> None:
    others = {x.id: x for x in possible_rivals(chosen.fold, chosen.learner, chosen.domain)}
    other = others.get(st.query_params.get("versus", "")) or next(iter(others.values()))
    hold(versus=other.id)
    names = [chosen.labels[each.id] for each in (chosen.learner, other)]
    left, right = st.columns([3, 2], gap="large")
    shown = in_url(chosen, "versus", other.id)
    right.selectbox("Compare with", list(others), format_func=chosen.labels.__getitem__, **shown)
    with section():
        both = rivals(chosen.study, found, other)
        with left:
            columns = ("second", names[1]), ("first", names[0])
            chart(recall_changes(both.classes, *columns, _MOST_COMPARED), "recalls", height=330)
        with right:
            say("{}", _verdict(both, *names))
            if len(both.classes) > _MOST_COMPARED:
                note("The chart has the {} classes on which they differ most.", _MOST_COMPARED)
            recalls = both.classes.rename(columns=dict(columns))
            csv_button(recalls, "recalls", "Both models' recalls")
        _images(chosen, both, names, cards)


def _images(chosen: Selection, both: Rivals, names: list[str], cards: Cards) -> None:
    rows = {name: both.first.by_doubt(both.wrong_by(*wrong)) for name, wrong in _GROUPS.items()}
    words = {"this": f"Only {names[0]}", "other": f"Only {names[1]}", "both": "Both"}
    group = str(asked) if (asked := st.query_params.get("wrong")) in rows else "this"
    st.segmented_control(
        "Who is probably wrong" if both.first.is_estimated else "Who is wrong",
        list(rows),
        format_func=lambda name: markdown_text(f"{words[name]}: {len(rows[name]):,}"),
        required=True,
        **in_url(chosen, "wrong", group),
    )
    about = f"{both.second.class_report.learner.id}-{group}"
    cards.show(both.first, rows[group], "compared", about, both.second)


def _verdict(both: Rivals, first: str, second: str) -> Markup:
    ours, theirs = both.accuracies
    if both.first.is_estimated:
        repaired = any(each.class_report.learner.record.repaired for each in both)
        return markup(
            "<b>{}</b> gets an [[estimated]] <b>{:.1%}</b> right, and <b>{}</b> <b>{:.1%}</b>.{}",
            *(first, ours, second, theirs, " An estimate flatters a repair." * repaired),
        )
    return markup(
        "On the same {}, <b>{}</b> gets <b>{:.1%}</b> right and <b>{}</b> gets <b>{:.1%}</b>. {} "
        "(McNemar's test, p {}).",
        *(counted(both.images, "image"), first, ours, second, theirs),
        "That may be chance" if both.discord.may_be_chance else "That is more than chance",
        "< 0.001" if both.discord.p_value < 0.001 else f"= {both.discord.p_value:.2g}",
    )
