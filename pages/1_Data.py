"""What the study was run on: counts, sample images, and every file that was skipped."""

import streamlit as st

from cas_core.analysis.audit.census import census, topped_up
from cas_core.figures.heatmaps import Axis, Shading, heatmap
from cas_core.report.markup import counted, listed, markup
from cas_core.study.pictures import first_images
from pages.parts.shell.controls import class_box, target_box
from pages.parts.shell.example import numbers_only, rebuilding
from pages.parts.shell.frame import page
from pages.parts.shell.selection import Selection
from pages.parts.widgets.charts import chart
from pages.parts.widgets.pictures import ImagesMissing, ask_where, picture_row
from pages.parts.widgets.tables import number, table
from pages.parts.widgets.text import finding, heading, note, notice

CLASSES_SHOWN = 10
PICTURES_A_ROW = 12


def class_box_if_many(chosen: Selection) -> None:
    if len(chosen.classes) > CLASSES_SHOWN:
        class_box(chosen, "The first few")


with page("Data", sidebar=(target_box, class_box_if_many)) as chosen:
    found = census(chosen.study, chosen.fold)
    counts, skipped = found.counts, found.skipped
    finding(
        "<b>{}</b> show {} in {} [[domain|domains]]; {} skipped.",
        counted(found.images, "image"),
        counted(len(counts), "class", "classes"),
        len(counts.columns),
        "no file was" if skipped.empty else counted(len(skipped), "file was", "files were"),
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

    # The classes around the chosen one, where there are too many for one screen.
    names, wanted = list(counts.index), chosen.params.get("cls")
    start = min(names.index(wanted), max(len(names) - CLASSES_SHOWN, 0)) if wanted in names else 0
    shown = range(len(names))[start : start + CLASSES_SHOWN]
    roles = {d: "source" if d in chosen.fold.sources else "held out" for d in counts.columns}

    gallery, numbers = st.columns([3, 2], gap="medium")
    with gallery:
        heading("Sample images, as the learners see them")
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
                rebuilding(chosen)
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

    if len(skipped):
        heading("Skipped files")
        table(skipped, "skipped", {"path": "File", "reason": "Why it was skipped"})
    heading("All counts")
    if short := topped_up(found, chosen.learner):
        note("Training images top up the circuits of {}, for want of others.", listed(short))
    note("{}", chosen.fold.catalog.layout)
    counted_in = {name: number(name.capitalize(), form="%d") for name in found.by_split.columns[2:]}
    table(found.by_split, "counts", {"domain": "Domain", "class": "Class"} | counted_in)
