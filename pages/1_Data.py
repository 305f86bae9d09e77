"""What the study was run on: sample images, counts, an audit, and every file that was skipped."""

from cas_core.analysis.audit.census import catalogs_of, census
from pages.parts.shell.access import read_only
from pages.parts.shell.controls import target_box
from pages.parts.shell.frame import page, section
from pages.parts.shell.links import choice
from pages.parts.views.data import contents
from pages.parts.views.data.other import other_data

OWN, OTHER = "This study's data", "Check other data"

with page("Data", sidebar=(target_box, contents.class_box_if_many)) as chosen:
    if not read_only() and choice(chosen, "view", "Data", [OWN, OTHER]) == OTHER:
        with section():
            other_data(chosen.workspace)
    else:
        found, records = census(chosen.study, chosen.fold), catalogs_of(chosen.study, chosen.fold)
        contents.headline(found)
        contents.samples_and_counts(chosen, found)
        contents.audited(chosen, records)
        contents.skipped(records)
        contents.all_counts(chosen, found)
