"""A damaged or missing file is named with a command, and that command brings it back."""

import re
import shlex
import shutil

import pytest

from cas_core.study.damage import damage_in
from cas_core.study.reader import read_study
from tests.support.harm import HARMS, cut_off
from tests.support.runs import results, stamps


def follow(cas, notice):
    return cas(*shlex.split(re.search("`cas (.+?)`", notice)[1]))


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("learners/*erm*/measurements/predictions-*", "flip_a_bit"),
        ("learners/*erm*/measurements/effects-*", "remove"),
        ("learners/*erm*/learner.json", "remove"),
    ],
)
def test_the_named_command_mends_it(
    cas, finished, workspace, undisturbed, workers_in_process, pattern, harm
):
    before = cas("rank", "s", "--k", 2, "--json")
    others = stamps(min(finished.path.glob("learners/*coral*")))
    paths = sorted(finished.path.glob(pattern))
    for path in paths:
        HARMS[harm](path)
    notice = cas("rank", "s", "--k", 2, "--json").err
    assert re.search("(damaged|missing): the (predictions|circuits|settings) ", notice)
    assert not re.search("[0-9a-f]{8}", notice)
    assert follow(cas, notice).status == 0
    assert cas("rank", "s", "--k", 2, "--json") == before and before.err == ""
    assert results(workspace) == results(undisturbed)
    assert stamps(min(finished.path.glob("learners/*coral*"))) == others


def test_every_result_of_a_run_is_missed(finished, workspace):
    for path in sorted(finished.path.glob("learners/*erm*/measurements/*")):
        kept = path.rename(finished.path.parent / "kept")
        (found,) = damage_in(read_study(workspace, "s"))
        assert (found.learner, found.path, found.state) == (path.parts[-3], path, "missing")
        kept.rename(path)


@pytest.mark.parametrize("kinds", [("activations",), ("effects", "activations", "screen")])
def test_a_study_with_fewer_kinds_of_measurement_is_sound(finished, workspace, kinds):
    for kind in kinds:
        for path in finished.path.glob(f"learners/*/measurements/{kind}-*"):
            path.unlink()
    assert damage_in(read_study(workspace, "s")) == []


def test_a_sound_study_is_left_alone(cas, finished):
    before = stamps(finished.path)
    assert cas("mend", "s").err == "The study 's' is up to date.\n"
    assert stamps(finished.path) == before


def test_a_model_that_no_run_here_made_must_be_made_again(cas, finished, workspace):
    shutil.rmtree(workspace.runs_path("s"))
    cut_off(path := min(finished.path.glob("learners/*/learner.json")))
    remedy = f"`cas delete s --learner {path.parent.name}`"
    assert remedy in cas("rank", "s", "--k", 2).err
    assert remedy in cas("mend", "s").mistake
