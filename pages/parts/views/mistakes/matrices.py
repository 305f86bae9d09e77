"""The confusion matrix and the circuits' similarity, side by side, with one chosen cell."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cas_core.analysis.classes.drift import Drift
from cas_core.analysis.classes.mistakes import Cell, Mistakes
from cas_core.figures.heatmaps import place
from cas_core.figures.mistakes import circuit_figure, confusion_figure
from cas_core.figures.text import markdown_text
from cas_core.report.markup import markup
from cas_core.spec.requests.training import ExtendRequest
from pages.parts.shell.activity import offer
from pages.parts.shell.frame import section
from pages.parts.shell.links import bound, change, in_url, link
from pages.parts.shell.selection import Selection
from pages.parts.widgets.charts import Click, chart
from pages.parts.widgets.text import heading, note

_MOST_SHOWN = 10  # as many as a heatmap prints numbers for
_HEIGHT, _TALL = 290, 470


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
        key = f"featured-{self.chosen.learner.id}-{self.chosen.domain}-{self.found.outlook.basis}"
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
