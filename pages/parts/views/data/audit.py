"""The audit: doubtful labels and copies as pictures, and thin classes."""

from collections.abc import Callable, Sequence

import pandas as pd
import streamlit as st

from cas_core.analysis.audit.labels import LabelAudit
from cas_core.analysis.audit.thin import thin_classes
from cas_core.data.catalog import Catalog
from cas_core.figures.urls import jpeg_url
from cas_core.report.audit_text import copies_sentence, labels_sentence, thin_sentence
from cas_core.report.markup import Markup, markup
from pages.parts.widgets.pictures import ImagesMissing
from pages.parts.widgets.tables import number, percent, table
from pages.parts.widgets.text import heading, note

_LABELS_SHOWN, _GROUPS_SHOWN, _SHOWN_A_GROUP = 20, 8, 2
_FIGURE = '<figure title="{0}"><img alt="{0}" src="{1}"><figcaption>{2}</figcaption></figure>'

# The JPEG of a catalog's row.
Thumbnail = Callable[[pd.Series], bytes]


def doubted_labels(audit: LabelAudit, thumbnail: Thumbnail) -> None:
    heading("Labels that may be wrong")
    note("{}", labels_sentence(audit))
    if audit.doubted.empty:
        return

    def caption(row: pd.Series) -> Markup:
        return markup("<s>{}</s><br><b>{}</b>?", row["label"], row["likely"])

    _pictures([audit.doubted.head(_LABELS_SHOWN)], thumbnail, caption)
    with st.expander(f"All {len(audit.doubted):,} files"):
        columns = {"path": "File", "domain": "Domain", "label": "Label", "likely": "Looks like"}
        rows = audit.doubted.drop(columns="id")
        table(rows, "doubted-labels", columns | {"doubt": percent("Doubt")})


def copied_images(copies: pd.DataFrame, catalogs: Sequence[Catalog], thumbnail: Thumbnail) -> None:
    heading("Copies")
    note("{}", copies_sentence(copies, catalogs))
    if copies.empty:
        return

    def caption(row: pd.Series) -> Markup:
        return markup("<b>{}</b><br>{} · {}", row["domain"], row["label"] or "?", row["split"])

    def unlike(rows: pd.DataFrame) -> pd.DataFrame:
        """The images that show what the group spans."""
        column = {"domains": "domain", "splits": "split", "classes": "label"}
        return rows.drop_duplicates(column.get(rows["across"].iloc[0], "path"))

    groups = copies[copies["group"] <= _GROUPS_SHOWN].groupby("group")
    _pictures([unlike(rows).head(_SHOWN_A_GROUP) for _, rows in groups], thumbnail, caption)
    with st.expander(f"All {len(copies):,} files"):
        columns = {"group": number("Image", form="%d"), "path": "File", "domain": "Domain"}
        columns |= {"label": "Label", "split": "Split", "across": "Across", "exact": "Equal files"}
        table(copies.drop(columns="id"), "copies", columns)


def thin(catalogs: Sequence[Catalog]) -> None:
    heading("Thin classes")
    note("{}", thin_sentence(thin_classes(catalogs)))


def _pictures(
    groups: list[pd.DataFrame], thumbnail: Thumbnail, caption: Callable[[pd.Series], Markup]
) -> None:
    def figures(rows: pd.DataFrame) -> Markup:
        each = (row for _, row in rows.iterrows())
        drawn = (markup(_FIGURE, x["path"], jpeg_url(thumbnail(x)), caption(x)) for x in each)
        return markup('<div class="cas-pictures">{}</div>', Markup().join(drawn))

    try:
        st.html(markup('<div class="cas-audit">{}</div>', Markup().join(map(figures, groups))))
    except ImagesMissing:
        note("The images are not at hand, so they are only listed.")
