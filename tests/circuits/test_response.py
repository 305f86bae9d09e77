"""The response R and faithfulness, against plain loops over a small linear model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cas_core.circuits.faithfulness import faithfulness, smallest_faithful
from cas_core.circuits.head_units import HeadUnits, UnitValues
from cas_core.circuits.response import Response, faithful_k
from tests.support.studies import NEW_DOMAIN, write_study

CLASSES, UNITS = 4, 12


def linear_head(seed, mixed=0.0, absent=None):
    """In the new domain, class 0 takes the share `mixed` of class 2's features."""
    rng = np.random.default_rng(seed)
    centres = 2 * rng.normal(size=(CLASSES, UNITS))
    weight = centres - centres.mean(axis=0)
    moved = centres.copy()
    moved[0] += mixed * (centres[2] - centres[0])

    def images(means, labels):
        values = means[labels] + rng.normal(size=(len(labels), UNITS))
        logits = values @ weight.T - (centres * weight).sum(axis=1) / 2
        domains = np.full(len(labels), "any")
        ids, membership = np.arange(len(labels)), np.eye(CLASSES)[labels]
        return UnitValues(ids, domains, values, logits, membership, logits.argmax(1))

    labels = np.arange(120) % CLASSES
    source, new = images(centres, labels), images(moved, labels[labels != absent])
    return HeadUnits("backbone", [f"unit {u}" for u in range(UNITS)], weight, source, new)


def drive(head, i, images, j, units):
    own = images.values[images.membership[:, j] == 1]
    return sum(
        head.weight[i, u] * (own[:, u].mean() - head.source.values[:, u].mean()) for u in units
    )


@pytest.mark.parametrize(("seed", "k"), [(0, 1), (1, 5), (2, UNITS)])
def test_r_is_its_formula_and_a_cell_is_the_sum_of_its_units(seed, k):
    head = linear_head(seed, mixed=0.4)
    response = Response([head], k)
    for i, j in np.ndindex(CLASSES, CLASSES):
        circuit = sorted(range(UNITS), key=lambda u: -drive(head, i, head.source, i, [u]))[:k]
        wanted = drive(head, i, head.new, j, circuit) / drive(head, i, head.source, i, circuit)
        assert response.matrix[i, j] == pytest.approx(wanted)
        units = response.units(i, j)
        assert set(units["unit"]) == {f"unit {u}" for u in circuit}
        assert_allclose(units[["part", "source_part"]].sum(), [wanted, 1])


def test_a_class_that_turns_into_another_loses_its_lead_to_that_one():
    head = linear_head(0, mixed=0.8)
    response = Response([head], faithful_k([head]))
    assert head.worst_class == 0 == response.lead.argmin() and response.lead[0] < 0
    assert head.new.rivals(0).argmax() == 2 and response.entangled[2, 0]
    assert response.harmed.tolist() == [True, False, False, False]
    assert head.worst_among(np.arange(4) > 0) is linear_head(0).worst_class is None


def test_the_lead_is_the_circuits_mean_margin_in_deviations():
    head = linear_head(1, mixed=0.5)
    for cls in range(CLASSES):
        own = head.new.logits[head.new.membership[:, cls] == 1]
        margins = own[:, cls] - np.delete(own, cls, axis=1).max(axis=1)
        assert Response([head], UNITS).lead[cls] == pytest.approx(margins.mean() / margins.std())
    assert Response([head], 1).lead[1] != pytest.approx(Response([head], UNITS).lead[1])


def test_an_absent_class_has_no_column_and_does_no_harm():
    response = Response([linear_head(0, mixed=0.8, absent=0)], 5)
    assert np.isnan(response.matrix).all(axis=0).tolist() == [True, False, False, False]
    assert not response.harmed.any() and response.heads[0].worst_class is None


def test_faithfulness_counts_the_answers_with_every_other_unit_at_its_mean():
    head = linear_head(3, mixed=0.5)
    curve, new, usual = faithfulness(head, head.new), head.new, head.source.values.mean(axis=0)
    for k in (1, 3):
        logits = new.logits.copy()
        for i in range(CLASSES):
            outside = np.argsort(-head.support[i])[k:]
            logits[:, i] -= (new.values - usual)[:, outside] @ head.weight[i, outside]
        assert curve[k] == np.mean(logits.argmax(axis=1) == new.logits.argmax(axis=1)) < 1
    k = smallest_faithful(curve)
    assert curve[UNITS] == 1 and curve[k] >= 0.9 > curve[curve.index < k].max()


def test_with_one_source_both_matrices_compare_it_with_the_new_domain(workspace, cas):
    write_study(workspace, **NEW_DOMAIN | {"domains": ("photo", "sketch"), "assessed": None})
    command = "matrix", "planted", "resnet18-erm"
    for kind in ("similarity", "response"):
        found, named = (
            cas(*command, *pair, "--kind", kind, "--json").json
            for pair in ((), ("photo", "sketch"))
        )
        assert found["matrix"] == named["matrix"] and found["diagnosis"]
    same = cas(*command, "photo", "photo", "--kind", "response", "--json").json
    assert_allclose(np.diagonal(same["matrix"]), 1, atol=1e-5)
    assert "Did you mean 'response'" in cas(*command, "--kind", "respons").mistake


def test_the_noise_is_three_standard_errors_and_parts_drift_from_chance():
    head = linear_head(0, mixed=0.5)
    response, units = Response([head], 4), head.circuits(4)[0]
    source, new = (
        (x.values[x.membership[:, 0] == 1] - head.usual)[:, units] @ head.weight[0, units]
        for x in (head.source, head.new)
    )
    error = np.sqrt(source.var(ddof=1) / len(source) + new.var(ddof=1) / len(new))
    assert response.noise[0] == pytest.approx(3 * error / source.mean())

    responses = [Response([linear_head(seed, mixed=0.5)], 4) for seed in range(100)]
    drifting = np.array([1 - x.matrix.diagonal() > x.noise for x in responses])
    assert drifting[:, 0].mean() > 0.95
    assert drifting[:, 1:].mean() < 0.02
