"""One model is the model to take, whoever is asked."""

from cas_core.ranking.choice import model_to_take
from cas_core.study.reader import read_study
from tests.support.studies import write_study


def test_each_pool_has_a_first_and_the_study_has_one_star(cas, workspace):
    options = {"classes": 3, "domains": "abc", "learners": 2, "widths": (64, 64)}
    write_study(workspace, targets=["c", None], ratios=(16,), **options)
    study = read_study(workspace, "planted")
    for target, fold in ((None, "none"), ("c", "c")):
        flags = ("--target", target) if target else ()
        rows = cas("rank", "planted", "--json", *flags).json
        assert sum(row["is_recommended"] for row in rows) == len({row["pool"] for row in rows}) > 1
        (star,) = (row for row in rows if row["is_model_to_take"])
        rivals = {each.id for each in study.fold(fold).learners}
        best = max(
            (row for row in rows if row["learner"] in rivals), key=lambda r: r["recommended"]
        )
        assert star["learner"] == best["learner"] == model_to_take(study, target).id
    assert cas("rank", "planted").out.count("★") == 1
