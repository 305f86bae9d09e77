import pytest

from cas_core.estimates.repair import make_repair
from cas_core.runs.managing import delete_part
from cas_core.study.reader import read_study
from pages.parts.links import page_files
from tests.support.apps import said
from tests.support.studies import write_study


@pytest.mark.acceptance
def test_every_page_shows_what_deleting_leaves(run_page, workspace):
    small = {"classes": 5, "domains": ("a", "b", "c"), "learners": 2, "widths": (64, 64)}
    write_study(workspace, "s", **small, assessed="night", features=True, weights=True)
    study = read_study(workspace, "s")
    parent, other = study.learners
    repaired = make_repair(study, parent, "night")
    for part in ({"domain": "night"}, {"learner": parent.id}, {"learner": [other.id, repaired]}):
        delete_part(workspace, "s", **part)
        for page in page_files():
            assert said(run_page(workspace, page, study="s", learner=repaired), "finding")
