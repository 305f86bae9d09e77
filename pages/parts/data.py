"""The sections of the Data page: the audit of a study's data, or of data before training."""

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
from cas_core.settings.config import anchored
from cas_core.settings.models import Preprocessing
from cas_core.settings.requests import RunRequest
from cas_core.study.pictures import first_images, thumbnails
from cas_core.study.records import CatalogRecord
from cas_core.study.workspace import Workspace, study_name_like
from pages.parts.activity import offer
from pages.parts.charts import chart
from pages.parts.controls import class_box
from pages.parts.examples import numbers_only
from pages.parts.forms import describe, named_data, scanned_data, skipped_table
from pages.parts.frame import section
from pages.parts.pictures import ImagesMissing, ask_where, picture_row, reading_images
from pages.parts.selection import Selection
from pages.parts.widgets import finding, heading, note, notice, number, percent, table

_CLASSES_SHOWN = 10
_PICTURES_A_ROW = 12
_LABELS_SHOWN = 20
_COPY_GROUPS_SHOWN = 8
_THUMBNAIL = Preprocessing(size=128)
_FIGURE = '<figure title="{0}"><img alt="{0}" src="{1}"><figcaption>{2}</figcaption></figure>'

# Returns the JPEG of a catalog's row.
Thumbnail = Callable[[pd.Series], bytes]


def class_box_if_many(chosen: Selection) -> None:
    """Offer a choice of class, if the samples of all classes do not fit on the page."""
    if len(chosen.classes) > _CLASSES_SHOWN:
        class_box(chosen, "The first few")


def headline(found: Census) -> None:
    """Say how many images there are, which class has fewest, and what the scan noted."""
    counts = found.counts
    finding(
        "<b>{}</b> show {} in [[domain|{}]]; {} skipped.",
        counted(found.images, "image"),
        counted(len(counts), "class"),
        counted(len(counts.columns), "domain"),
        counted(found.skipped, "file was", "files were") if found.skipped else "no file was",
    )
    cells = counts.stack()
    if cells.min() == cells.max():
        note("Every class has {} in every domain.", counted(cells.max(), "image"))
    else:
        name, domain = cells.idxmin()
        template = "A class has {} to {} images in a domain; <b>{}</b> in <b>{}</b> has fewest."
        note(template, cells.min(), cells.max(), name, domain)
    for remark in found.notes:
        notice("{}", remark)


def samples_and_counts(chosen: Selection, found: Census) -> None:
    """Show sample images and a heatmap of the counts, for the classes from the chosen one on."""
    names, domains = list(found.counts.index), list(found.counts.columns)
    wanted = chosen.params.get("cls")
    start = min(names.index(wanted), max(len(names) - _CLASSES_SHOWN, 0)) if wanted in names else 0
    shown = range(len(names))[start : start + _CLASSES_SHOWN]

    samples, numbers = st.columns([3, 2], gap="medium")
    with samples:
        heading("Sample images, as the models see them")
        try:
            _samples(chosen, [names[index] for index in shown], domains)
        except ImagesMissing as missing:
            if chosen.study.can_grow:
                ask_where(chosen, missing)
            else:
                numbers_only(chosen, "Data")
    with numbers:
        heading("Images by class and domain")
        counts = found.counts.to_numpy()
        # The darkest shades are left unused, so that equal counts do not look like a warning.
        shading = Shading("images", ",.0f", top=1.6 * counts.max())
        figure = heatmap(counts, Axis(names, shown=shown), Axis(domains), shading)
        chart(figure, "counts", height=max(70 + 40 * len(shown), 220))
    if len(names) > _CLASSES_SHOWN:
        template = "{} of {} classes. Choose a class in the sidebar to see others."
        note(template, len(shown), len(names))


def _samples(chosen: Selection, classes: list[str], domains: list[str]) -> None:
    """Show a grid with a row for each class, and a few images from each domain."""
    count = max(_PICTURES_A_ROW // len(domains), 1)
    ids = {domain: first_images(chosen.study, chosen.learner, domain, count) for domain in domains}
    cells = []
    for domain in domains:
        new = "assessed" if domain in chosen.study.assessed else "held out"
        role = "source" if domain in chosen.fold.sources else new
        cells.append(markup("<span><b>{}</b> <small>{}</small></span>", domain, role))
    for name in classes:
        cells.append(markup("<span>{}</span>", name))
        cells += [picture_row(chosen, domain, ids[domain].get(name, [])) for domain in domains]
    grid = f"grid-template-columns: fit-content(7rem) repeat({len(domains)}, minmax(0, 1fr))"
    st.html(f'<div class="cas-gallery" style="{grid}"><i></i>{"".join(cells)}</div>')


def audit(chosen: Selection, records: tuple[CatalogRecord, ...]) -> None:
    """Show the doubtful labels, the copies and the thin classes of a study's catalogs."""
    study = chosen.study
    catalogs = [study.catalog(record) for record in records]

    def thumbnail(row: pd.Series) -> bytes:
        with reading_images():
            return thumbnails(study, chosen.learner, row["domain"], [row["id"]])[0]

    if study.can_grow:
        with section():
            labels = audit_labels(study, catalogs)
            _doubted_labels(labels, thumbnail)
            if labels.rest:
                offer(chosen.workspace, [labels.rest], "Check the training images too")
    _copies(copies_in(study.folder, records), catalogs, thumbnail)
    _thin_classes(catalogs)


def _doubted_labels(labels: LabelAudit, thumbnail: Thumbnail) -> None:
    heading("Labels that may be wrong")
    note("{}", labels_sentence(labels))
    if labels.doubted.empty:
        return

    def caption(row: pd.Series) -> Markup:
        return markup("<b>{}</b><br>or {}?", row["label"], row["likely"])

    _pictures([labels.doubted.head(_LABELS_SHOWN)], thumbnail, caption)
    with st.expander(f"List {counted(len(labels.doubted), 'file')}"):
        columns = {"path": "File", "domain": "Domain", "label": "Label", "likely": "Looks like"}
        rows = labels.doubted.drop(columns="id")
        table(rows, "doubted-labels", columns | {"doubt": percent("Doubt")})


def _copies(copied: pd.DataFrame, catalogs: Sequence[Catalog], thumbnail: Thumbnail) -> None:
    heading("Copies")
    note("{}", copies_sentence(copied, catalogs))
    if copied.empty:
        return

    def caption(row: pd.Series) -> Markup:
        return markup("<b>{}</b><br>{} · {}", row["domain"], row["label"] or "?", row["split"])

    def telling_pair(rows: pd.DataFrame) -> pd.DataFrame:
        column = {"domains": "domain", "splits": "split", "classes": "label", "nothing": "path"}
        return rows.drop_duplicates(column[rows["across"].iloc[0]]).head(2)

    groups = copied[copied["group"] <= _COPY_GROUPS_SHOWN].groupby("group")
    _pictures([telling_pair(rows) for _, rows in groups], thumbnail, caption)
    with st.expander(f"List {counted(len(copied), 'file')}"):
        columns = {"group": number("Image", form="%d"), "path": "File", "domain": "Domain"}
        columns |= {"label": "Label", "split": "Split", "across": "Across", "exact": "Equal files"}
        table(copied.drop(columns="id"), "copies", columns)


def _thin_classes(catalogs: Sequence[Catalog]) -> None:
    heading("Thin classes")
    note("{}", thin_sentence(thin_classes(catalogs)))


def _pictures(
    groups: list[pd.DataFrame], thumbnail: Thumbnail, caption: Callable[[pd.Series], Markup]
) -> None:
    """Show the rows of each group side by side."""

    def figures(rows: pd.DataFrame) -> Markup:
        drawn = (
            markup(_FIGURE, row["path"], jpeg_url(thumbnail(row)), caption(row))
            for _, row in rows.iterrows()
        )
        return markup('<div class="cas-pictures">{}</div>', Markup().join(drawn))

    try:
        st.html(markup('<div class="cas-audit">{}</div>', Markup().join(map(figures, groups))))
    except ImagesMissing:
        note("The images are not at hand, so they are only listed.")


def skipped_files(records: Sequence[CatalogRecord]) -> None:
    """List every skipped file of the study's data, and the notes on each assessed domain."""
    own, *assessed = records
    if own.problems:
        heading("Skipped files")
        skipped_table(own.problems, "skipped")
    for record in assessed:
        if record.notes or record.problems:
            heading("The new domain {}", record.domains[0])
        for remark in record.notes:
            notice("{}", remark)
        if record.problems:
            note("{} skipped.", counted(len(record.problems), "file was", "files were"))
            skipped_table(record.problems, f"skipped-{record.key[:8]}")


def splits(chosen: Selection, found: Census) -> None:
    """Say how the data was read, and list each class's images by split."""
    heading("Splits")
    note("{}", chosen.fold.catalog.layout)
    short = topped_up(found, chosen.learner)
    if short:
        note("Training images top up the circuits of {}, for want of others.", listed(short))
    counts = {name: number(name.capitalize(), form="%d") for name in found.by_split.columns[2:]}
    table(found.by_split, "counts", {"domain": "Domain", "class": "Class"} | counts)


def other_data(workspace: Workspace) -> None:
    """Ask for a data set that is no part of the study, and show how it is read and its audit."""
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
            return reader.thumbnail(row["path"], _THUMBNAIL)

    _copies(copies([catalog]), [catalog], thumbnail)
    _thin_classes([catalog])
    heading("Train on it")
    note("The form under Runs has these choices now. Once a model exists, it checks the labels.")
    request = RunRequest.parse(study=study_name_like(Path(typed["data"]).stem), **typed)
    st.code(request.command(), language=None, wrap_lines=True)
