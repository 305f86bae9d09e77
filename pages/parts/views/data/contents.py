"""A study's own data."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st

from cas_core.analysis.audit.census import Census, topped_up
from cas_core.analysis.audit.copies import copies_in
from cas_core.analysis.audit.labels import audit_labels
from cas_core.figures.heatmaps import Axis, Shading, heatmap
from cas_core.report.markup import counted, listed, markup
from cas_core.store.records import CatalogRecord
from cas_core.study.pictures import first_images, thumbnails
from pages.parts.shell.activity import offer
from pages.parts.shell.controls import class_box
from pages.parts.shell.example import numbers_only
from pages.parts.shell.frame import section
from pages.parts.shell.selection import Selection
from pages.parts.views.data import audit
from pages.parts.views.data.scanning import skipped_table
from pages.parts.widgets.charts import chart
from pages.parts.widgets.pictures import ImagesMissing, ask_where, picture_row, reading_images
from pages.parts.widgets.tables import number, table
from pages.parts.widgets.text import finding, heading, note, notice

CLASSES_SHOWN = 10
PICTURES_A_ROW = 12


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
            if chosen.study.is_abridged:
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

    if not study.is_abridged:
        with section():
            labels = audit_labels(study, catalogs)
            audit.doubted_labels(labels, thumbnail)
            if labels.rest:
                offer(chosen.workspace, [labels.rest], "Check the training images too")
    audit.copied_images(copies_in(study.folder, records), catalogs, thumbnail)
    audit.thin(catalogs)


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
