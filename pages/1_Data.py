"""What the study was run on: sample images, counts, an audit, and every file that was skipped."""

from cas_core.audit import catalogs_of, census
from pages.parts import data as contents
from pages.parts.controls import target_box
from pages.parts.frame import page, section
from pages.parts.links import choice, read_only

OWN, OTHER = "This study's data", "Check other data"

with page("Data", sidebar=(target_box, contents.class_box_if_many)) as chosen:
    if not read_only() and choice(chosen, "view", "Data", [OWN, OTHER]) == OTHER:
        with section():
            contents.other_data(chosen.workspace)
    else:
        found = census(chosen.study, chosen.fold)
        records = catalogs_of(chosen.study, chosen.fold)
        contents.headline(found)
        contents.samples_and_counts(chosen, found)
        contents.audit(chosen, records)
        contents.skipped_files(records)
        contents.splits(chosen, found)
