"""The audit: doubtful labels and copies as pictures, and thin classes.

A study's own data.

A data set that is no part of the study yet: how it is read, and its audit.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd
import streamlit as st

from cas_core.audit import (
    Census,
    LabelAudit,
    audit_labels,
    copies,
    copies_in,
    copies_sentence,
    labels_sentence,
    thin_classes,
    thin_sentence,
    topped_up,
)
from cas_core.data.catalog import Catalog
from cas_core.data.images import ImageReader
from cas_core.display.heatmaps import Axis, Shading, heatmap
from cas_core.display.text import Markup, counted, listed, markup
from cas_core.display.theme import jpeg_url
from cas_core.settings.models import Preprocessing
from cas_core.settings.requests import RunRequest, anchored
from cas_core.study.pictures import first_images, thumbnails
from cas_core.study.records import CatalogRecord
from cas_core.study.workspace import Workspace, study_name_like
from pages.parts.activity import offer
from pages.parts.charts import chart
from pages.parts.controls import class_box
from pages.parts.forms import describe, named_data, scanned_data, skipped_table
from pages.parts.frame import section
from pages.parts.pictures import ImagesMissing, ask_where, picture_row, reading_images
from pages.parts.selection import Selection
from pages.parts.tour import numbers_only
from pages.parts.widgets import finding, heading, note, notice, number, percent, table

_LABELS_SHOWN, _GROUPS_SHOWN, _SHOWN_A_GROUP = 20, 8, 2
_FIGURE = '<figure title="{0}"><img alt="{0}" src="{1}"><figcaption>{2}</figcaption></figure>'

# The JPEG of a catalog's row.
Thumbnail = Callable[[pd.Series], bytes]


CLASSES_SHOWN = 10
PICTURES_A_ROW = 12


_SEEN = Preprocessing(size=128)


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


def class_box_if_many(chosen: Selection) -> None:
    if len(chosen.classes) > CLASSES_SHOWN:
        class_box(chosen, "The first few")


def headline(found: Census) -> None:
    counts, skipped = found.counts, found.skipped
    finding(
        "<b>{}</b> show {} in {} [[domain|domains]]; {} skipped.",
        counted(found.images, "image"),
        counted(len(counts), "class", "classes"),
        len(counts.columns),
        "no file was" if not skipped else counted(skipped, "file was", "files were"),
    )
    smallest, largest = found.span
    if smallest == largest:
        note("Every class has {} in every domain.", counted(largest, "image"))
    else:
        note(
            "A class has {:,} to {:,} images in a domain; <b>{}</b> in <b>{}</b> has fewest.",
            smallest,
            largest,
            *found.rarest,
        )
    for remark in found.notes:
        notice("{}", remark)


def samples_and_counts(chosen: Selection, found: Census) -> None:
    counts, largest = found.counts, found.span[1]
    # The classes around the chosen one, where there are too many for one screen.
    names, wanted = list(counts.index), chosen.params.get("cls")
    start = min(names.index(wanted), max(len(names) - CLASSES_SHOWN, 0)) if wanted in names else 0
    shown = range(len(names))[start : start + CLASSES_SHOWN]
    roles = {d: "source" if d in chosen.fold.sources else "held out" for d in counts.columns}

    gallery, numbers = st.columns([3, 2], gap="medium")
    with gallery:
        heading("Sample images, as the models see them")
        each = max(PICTURES_A_ROW // len(roles), 1)
        ids = {d: first_images(chosen.study, chosen.learner, d, each) for d in roles}
        try:
            cells = [markup("<span><b>{}</b> <small>{}</small></span>", *x) for x in roles.items()]
            for name in (names[index] for index in shown):
                cells.append(markup("<span>{}</span>", name))
                cells += [picture_row(chosen, d, ids[d].get(name, [])) for d in roles]
            grid = f"grid-template-columns: fit-content(7rem) repeat({len(roles)}, minmax(0, 1fr))"
            st.html(f'<div class="cas-gallery" style="{grid}"><i></i>{"".join(cells)}</div>')
        except ImagesMissing as missing:
            if not chosen.study.can_grow:
                numbers_only(chosen, "Data")
            else:
                ask_where(chosen, missing)
    with numbers:
        heading("Images by class and domain")
        shading = Shading("images", ",.0f", top=1.6 * largest)
        figure = heatmap(counts.to_numpy(), Axis(names, shown=shown), Axis(list(roles)), shading)
        chart(figure, "counts", height=max(70 + 40 * len(shown), 220))
    if len(names) > CLASSES_SHOWN:
        note(
            "{} of {} classes. Choose a class in the sidebar to see others.", len(shown), len(names)
        )


def audited(chosen: Selection, records: tuple[CatalogRecord, ...]) -> None:
    study = chosen.study
    catalogs = list(map(study.catalog, records))

    def thumbnail(row: pd.Series) -> bytes:
        with reading_images():
            return thumbnails(study, chosen.learner, row["domain"], [row["id"]])[0]

    if study.can_grow:
        with section():
            labels = audit_labels(study, catalogs)
            doubted_labels(labels, thumbnail)
            if labels.rest:
                offer(chosen.workspace, [labels.rest], "Check the training images too")
    copied_images(copies_in(study.folder, records), catalogs, thumbnail)
    thin(catalogs)


def skipped(records: Sequence[CatalogRecord]) -> None:
    own, *assessed = records
    if own.problems:
        heading("Skipped files")
        skipped_table(own.problems, "skipped")
    for record in (each for each in assessed if each.notes or each.problems):
        heading("The new domain {}", record.domains[0])
        for remark in record.notes:
            notice("{}", remark)
        if record.problems:
            note("{} skipped.", counted(len(record.problems), "file was", "files were"))
            skipped_table(record.problems, f"skipped-{record.key[:8]}")


def all_counts(chosen: Selection, found: Census) -> None:
    heading("All counts")
    if short := topped_up(found, chosen.learner):
        note("Training images top up the circuits of {}, for want of others.", listed(short))
    note("{}", chosen.fold.catalog.layout)
    counted_in = {name: number(name.capitalize(), form="%d") for name in found.by_split.columns[2:]}
    table(found.by_split, "counts", {"domain": "Domain", "class": "Class"} | counted_in)


def other_data(workspace: Workspace) -> None:
    finding("See how a data set is read, and what is wrong with it, before training.")
    # These keys are the new-run form's, so what is settled here is settled there.
    data = st.text_input(
        "Images",
        placeholder="A folder, a table of images, or hf://owner/name",
        key="new-data",
        persist_state="session",
    ).strip()
    if not data:
        return
    typed = anchored(named_data(data), Path.cwd())
    scanned = scanned_data(workspace, typed | {"study": ""})
    catalog, reader = scanned.catalog, ImageReader(scanned.root, scanned.catalog.window)
    describe(catalog)
    heading("Images by class and domain")
    table(catalog.counts.T.reset_index(names=" "), "other-counts")

    def thumbnail(row: pd.Series) -> bytes:
        with reading_images():
            return reader.thumbnail(row["path"], _SEEN)

    copied_images(copies([catalog]), [catalog], thumbnail)
    thin([catalog])
    heading("Train on it")
    note("The form under Runs has these choices now. Once a model exists, it checks the labels.")
    request = RunRequest.parse(study=study_name_like(Path(typed["data"]).stem), **typed)
    st.code(request.command(), language=None, wrap_lines=True)
