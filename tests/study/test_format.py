"""Every release must open the study that was written in format 1. Never rewrite it to pass."""

import json
import shutil
from pathlib import Path

import pytest

from cas_core.study.files import bytes_in
from cas_core.study.reader import read_study
from tests.support.runs import stamps

FOLDER = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture
def study(workspace):
    shutil.copytree(FOLDER / "studies", workspace.path / "studies")
    return workspace.study("shapes")


def test_it_gives_the_ranking_that_it_gave_then_and_is_not_written_to(cas, study):
    before = stamps(study.path)
    expected = json.loads((FOLDER / "ranking.json").read_text())
    ranking = cas("rank", "shapes", "--json").json
    assert len(expected) == 2
    for row, then in zip(ranking, expected, strict=True):
        assert {key: row[key] for key in then} == pytest.approx(then, abs=1e-6)
    assert stamps(study.path) == before
    assert bytes_in(FOLDER) < 300_000


def test_every_file_of_it_is_read(study, workspace):
    reader = read_study(workspace, "shapes")
    assert (study.manifest().format_version, reader.default_setting.k) == (1, 3)
    assert reader.damaged == []
    assert len(reader.catalog(reader.catalogs[0]).images) == 30
    for learner in reader.learners:
        assert learner.folder.damaged_files() == []
        assert {"cas-dashboard", "torch"} <= learner.folder.training().versions.keys()
        for domain in "abc":
            assert learner.table(domain).counts.sum() == len(learner.sample(domain).ids) == 4
        # Although today's keys give other names, a rerun would find its work done.
        assert all(learner.folder.measurement_path(what).exists() for what in learner.files)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"default_setting": {"k": 2},}', "line 1 column"),
        (b'{"default_settings": {"k": 2}}', "default_settings"),
        ('{"default_setting": {"k": 2}}'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_in_the_edits_is_named(cas, study, content, cause):
    study.edits_path.write_bytes(content)
    assert cause in cas("rank", "shapes").mistake


def test_edits_may_be_saved_by_notepad(study):
    study.edits_path.write_bytes('{\r\n"default_setting": {"k": 2}\r\n}'.encode("utf-8-sig"))
    assert study.edits().default_setting.k == 2


def test_a_default_kernel_that_is_not_known_is_named_and_the_study_opens(cas, study):
    study.edits_path.write_text('{"default_setting": {"kernel": "treelt", "k": 2}}')
    outcome = cas("rank", "shapes", "--json")
    assert "Did you mean 'treelet'" in outcome.err and "--plugin" in outcome.err
    assert outcome.json == cas("rank", "shapes", "--json", "--kernel", "treelet").json
