"""Whichever file is harmed, the answers stay as they were or the user is told."""

import re
import shutil
import warnings

import pytest

import cas_core
from cas_core.estimates.labels import give_label
from cas_core.study.reader import read_study
from tests.support.harm import HARMS
from tests.support.studies import write_study


def answers(study, repaired):
    """With what a user is told beside them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = [study.advice(domain) for domain in (None, "c", "new")]
            found += [study.ranking().to_csv(), study.classes(repaired, "new").to_csv()]
        except cas_core.CasError as error:
            return None, f"{error} {[each.message for each in caught]}"
    told = [line for each in found[:3] for line in (*each["warnings"], each["reason"])]
    return repr(found), str([*told, *(each.message for each in caught)])


@pytest.mark.parametrize("of", ["catalogs", pytest.param("", marks=pytest.mark.acceptance)])
def test_no_file_changes_an_answer_without_being_named(workspace, tmp_path, of):
    small = {"classes": 3, "domains": "abc", "learners": 2, "widths": (64, 64), "each": 40}
    folder = write_study(workspace, **small, features=True, assessed="new", weights=True)
    study, reader = cas_core.open_study("planted"), read_study(workspace, "planted")
    image = reader.learners[0].predictions("new").ids[0]
    give_label(reader, reader.learners[0], "new", image, reader.learners[0].classes[0])
    repaired = study.repair("new")["learner"]
    sound, told = answers(study, repaired)
    assert sound and not re.search("damaged|missing|lost", told)

    files = sorted(path for path in (folder.path / of).rglob("*") if path.is_file())
    # Without its labels a study has none, and without its manifest it is no study.
    cases = [(path, harm) for path in files for harm in HARMS]
    cases = [x for x in cases if x[1] != "remove" or x[0].parent.name not in ("labels", "planted")]
    silent, moved = [], 0
    for path, harm in cases:
        kept = shutil.copy2(path, tmp_path / "kept")
        HARMS[harm](path)
        found, told = answers(study, repaired)
        moved += found != sound
        if found != sound and not re.search("damaged|missing|lost", told):
            silent.append((path.relative_to(folder.path), harm, told))
        shutil.copy2(kept, path)
    assert moved and silent == []
