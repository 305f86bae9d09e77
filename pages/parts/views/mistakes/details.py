"""Below the images: handing the doubtful ones to a person, and the tables of classes."""

import streamlit as st

from cas_core.analysis.classes.mistakes import Mistakes
from cas_core.analysis.classes.review import MOST_SENT, review_curve, sent_for_review
from cas_core.figures.mistakes import review_figure
from cas_core.report.markup import counted
from pages.parts.shell.links import change, in_url
from pages.parts.shell.selection import Selection
from pages.parts.widgets.charts import chart
from pages.parts.widgets.tables import csv_button, number, percent, table
from pages.parts.widgets.text import heading, note, say

_USUALLY_SENT = 20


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
