"""Which models get circuits of their backbone's units, and what those never change."""

from pathlib import Path

import numpy as np
import pytest

from cas_core.circuits.similarity import source_alignment
from cas_core.engine import measure
from cas_core.errors import CasError, Undefined
from cas_core.ranking.choice import model_to_take
from cas_core.study.reader import read_study
from tests.support.runs import results, stamps


def measured(workspace):
    return {x.id for x in read_study(workspace, "s").learners if x.effects_in("backbone")}


def forget(workspace):
    """Leaves the study as the release would have."""
    for learner in read_study(workspace, "s").learners:
        for what in learner.files:
            if what.extraction and what.extraction.units == "backbone":
                learner.folder.measurement_path(what).unlink()


def test_a_run_measures_the_model_to_take_alone(finished, workspace):
    best = model_to_take(read_study(workspace, "s"))
    assert measured(workspace) == {best.id}
    for domain in best.domains:
        assert {layer.kind for layer in best.table(domain, units="backbone").layers} == {"channel"}
        assert {layer.kind for layer in best.table(domain).layers} == {"neuron"}
        np.testing.assert_array_equal(best.sample(domain, "backbone").ids, best.sample(domain).ids)
    with pytest.raises(Undefined, match="adapter units"):
        source_alignment(best, read_study(workspace, "s").setting(k=2, units="backbone"))


def test_others_are_measured_on_request_and_no_ranking_changes(give, cas, finished, workspace):
    (other,) = {x.id for x in read_study(workspace, "s").learners} - measured(workspace)
    matrix = ("matrix", "s", other, "a", "c", "--k", 2, "--json")
    before, plain = cas("rank", "s", "--k", 2, "--json").json, cas(*matrix).json
    assert "backbone" in cas(*matrix, "--units", "bakbone").mistake
    on_demand = cas(*matrix, "--units", "backbone").json
    assert on_demand["matrix"] != plain["matrix"]
    forget(workspace)
    assert cas("extend", "s", other, "--units", "backbone").status == 0
    assert read_study(workspace, "s").learner(other).has("effects", "b", "backbone")
    assert cas(*matrix, "--units", "backbone").json == on_demand
    assert (cas("rank", "s", "--k", 2, "--json").json, cas(*matrix).json) == (before, plain)


def test_a_repeated_run_adds_only_these_tables(give, tiny_run, finished, workspace, undisturbed):
    forget(workspace)
    before = stamps(finished.path / "learners")
    assert "up to date" in give(tiny_run.replace(units="adapter")).err
    assert give(tiny_run).status == 0
    assert stamps(finished.path / "learners").items() > before.items()
    assert results(workspace) == results(undisturbed)


def test_a_damaged_table_is_named_and_mended(give, cas, finished, workspace, undisturbed):
    best = model_to_take(read_study(workspace, "s"))
    path = Path(best.find("effects", "a", units="backbone").path)
    path.write_bytes(path.read_bytes()[:-2] + b"\x01\x02")
    assert "damaged" in cas("matrix", "s", best.id, "--k", 2, "--units", "backbone").err
    assert cas("mend", "s").status == 0
    assert results(workspace) == results(undisturbed)


def test_a_failure_here_costs_the_model_nothing(give, tiny_run, finished, workspace, monkeypatch):
    def extract(network, *arguments, whole=measure.extract):
        if network.layers[0].kind == "channel":
            raise CasError("Out of memory.")
        return whole(network, *arguments)

    monkeypatch.setattr(measure, "extract", extract)
    outcome = give(tiny_run.replace(k=3))
    assert outcome.status == 0
    assert "are left out. Out of memory." in outcome.err
    assert not any(each.failure for each in read_study(workspace, "s").learners)


def test_flags_that_contradict_each_other_are_refused(give, tiny_run):
    assert "--no-circuits" in give(tiny_run.replace(units="backbone", no_circuits=True)).mistake
    assert "--units" in give(tiny_run.replace(extraction={"units": "backbone"})).mistake
