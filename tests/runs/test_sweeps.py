"""Which models a run plans, and which pools they fall into."""

import shlex

import pytest

from cas_core.errors import CasError
from cas_core.runs.jobs import register
from cas_core.runs.plans import plan_run
from cas_core.settings.config import as_config, parse_config
from cas_core.settings.requests import RunRequest
from cas_core.study.pools import learner_labels
from cas_core.study.reader import read_study
from tests.support.runs import stamps

BOTH = ("erm", "irm")


@pytest.fixture
def plan(workspace, tiny_run):
    """Registers a request's models without training them, and gives the study's pools."""

    def plan(objective, recipe, **more):
        request = RunRequest.parse(
            data=tiny_run.data, study="s", target="c", objective=objective, recipe=recipe, **more
        )
        for each in plan_run(workspace, request, lambda _: None):
            register(workspace.study("s").learner(each.id), each.record, pytest.fail)
        return read_study(workspace, "s").pools

    return plan


def labels(pool):
    return set(learner_labels(pool.learners).values())


def test_an_objectives_sweep_leaves_the_others_alone(plan):
    (pool,) = plan(BOTH, {"irm_weight": "1,10,100"})
    assert labels(pool) == {"ERM", *(f"IRM · irm_weight = {x}" for x in (1, 10, 100))}


def test_another_weight_later_adds_one_model_to_the_same_pool(plan):
    plan(BOTH, {})
    (pool,) = plan(BOTH, {"irm_weight": 10})
    assert labels(pool) == {"ERM", "IRM · irm_weight = 3", "IRM · irm_weight = 10"}


def test_several_keys_give_every_combination(plan):
    (pool,) = plan("cirl", {"learning_rate": "1e-3,0.01,0.010"}, cirl={"tau": "1,5"})
    assert labels(pool) == {
        f"CIRL · tau = {tau} · learning_rate = {rate}" for tau in (1, 5) for rate in (0.001, 0.01)
    }


def test_a_sweep_takes_in_the_models_that_the_study_has(plan):
    (earlier,) = plan("erm", {"learning_rate": "0.01"})
    (pool,) = plan("erm", {"learning_rate": "0.001,0.01,0.1"})
    assert len(pool.learners) == 3 and earlier.learners[0].id in {x.id for x in pool.learners}
    assert len(plan("erm", {"learning_rate": "0.01"})) == 1


def test_one_source_leaves_out_the_objectives_that_compare_domains(plan):
    pools = plan((), {}, domain=("a", "c"))
    assert {x.objective for pool in pools for x in pool.learners} == {"erm", "mixup", "cirl"}
    with pytest.raises(CasError, match="CORAL compares source domains, and 'a' would be the only"):
        plan("coral", {}, domain=("a", "c"))


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        *((f"{key}=1", f"Unknown setting '{key}'") for key in ("self", "cls")),
        ("learning_rate=0,001", "commas separate the values of a sweep"),
        ("learning_rate=0.1,fast", "Bad learning_rate 'fast'"),
        ("steps=5,,6", "Bad steps ''"),
        ("irm_weight=1,10", "Add --objective irm"),
    ],
)
def test_a_mistake_is_refused_before_any_work(cas, tiny_run, workspace, setting, cause):
    words = ("run", tiny_run.data, "--study", "s", "--objective", "erm", "--recipe", setting)
    assert cause in cas(*words).mistake
    assert workspace.study_names() == []


@pytest.mark.parametrize("flag", ["cirl", "extraction"])
def test_self_is_no_setting_anywhere(plan, flag):
    with pytest.raises(CasError, match="Unknown setting 'self'"):
        plan("cirl", {}, **{flag: {"self": 1}})


def test_a_toml_list_is_a_sweep_and_so_is_its_command(plan, tiny_run):
    request = tiny_run.replace(recipe={"steps": [5, 7]})
    assert "steps=5,7" in shlex.split(request.command())
    recipe = parse_config(as_config(request), RunRequest, "")["recipe"]
    assert labels(plan("erm", recipe)[0]) == {"ERM · steps = 5", "ERM · steps = 7"}


def test_a_sweep_trains_each_model_once_and_judges_them_together(finished, tiny_run, give, cas):
    before = stamps(finished.path, "weights.safetensors")
    sweep = tiny_run.replace(recipe=tiny_run.recipe | {"coral_weight": "1,10,100"})
    assert give(sweep).status == 0
    after = stamps(finished.path, "weights.safetensors")
    assert before.items() < after.items() and len(after) == 4
    assert give(sweep).status == give(tiny_run).status == 0
    assert stamps(finished.path, "weights.safetensors") == after

    rows = cas("rank", "s", "--k", 2, "--json").json
    assert len(rows) == 4 and len({row["pool"] for row in rows}) == 1
    assert sum(row["is_model_to_take"] for row in rows) == 1
    assert "coral_weight = 100" in cas("rank", "s", "--k", 2).out
    tested = cas("backtest", "s", "--k", 2, "--json").json
    assert [row["learners"] for row in tested if row["score"] == "cas"] == [4]
