"""A sweep is one pool, and what the first release named keeps its name."""

import shlex

import pytest

from cas_core.errors import CasError
from cas_core.runs.plans import plan_run
from cas_core.runs.tasks import register
from cas_core.settings.requests import RunRequest, as_config, parse_config
from cas_core.study.pools import learner_labels
from cas_core.study.reader import read_study
from pages.parts.selection import select
from tests.support.runs import stamps

BOTH = ("erm", "irm")
# What the first release planned for `tiny_run`'s images, at these objectives and settings.
RELEASED = [
    (BOTH, {}, "c-r4-82bef1", ["erm-r4-8fa9eadd", "irm-r4-0607917d"]),
    (BOTH, {"irm_weight": "10"}, "c-r4-0c3ea0", ["erm-r4-968ee8e5", "irm-r4-36493c8c"]),
    ("erm", {"learning_rate": "0.01"}, "c-r4-4c03b3", ["erm-r4-7e1d31a8"]),
    ("cirl", {"coral_weight": "2"}, "c-r4-b42def", ["cirl-r4-e4c5d53b"]),
]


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


@pytest.fixture
def released_study(workspace):
    """With the first release's manifest, and so with its presets."""
    manifest = workspace.study("s").manifest_path
    manifest.parent.mkdir(parents=True)
    manifest.write_text('{"format_version": 1}')


@pytest.fixture
def plan_as_released(released_study, plan, monkeypatch):
    """The first release gave every recipe its own models and pool."""

    def plan_apart(*arguments, **more):
        with monkeypatch.context() as patch:
            patch.setattr("cas_core.runs.plans.joined", lambda _, wanted: wanted)
            return plan(*arguments, **more)

    return plan_apart


def ids(pool):
    return [x.id.removeprefix("resnet18-") for x in pool.learners]


def labels(pool):
    return set(learner_labels(pool.learners).values())


@pytest.mark.parametrize(("objective", "recipe", "name", "models"), RELEASED)
def test_released_ids_and_pool_names_stay(released_study, plan, objective, recipe, name, models):
    (pool,) = plan(objective, recipe)
    assert (pool.name, ids(pool)) == (name, models)


def test_a_released_run_repeated_wants_the_same_models_in_the_same_pools(
    plan, plan_as_released, workspace
):
    for objective, recipe, *_ in RELEASED:
        plan_as_released(objective, recipe)
    before = stamps(workspace.study("s").path / "learners")
    for objective, recipe, *_ in RELEASED:
        pools = plan(objective, recipe)
    assert {pool.name: ids(pool) for pool in pools} == {name: x for *_, name, x in RELEASED}
    assert stamps(workspace.study("s").path / "learners") == before


def test_an_objectives_sweep_leaves_the_others_alone(plan):
    (pool,) = plan(BOTH, {"irm_weight": "1,10,100"})
    assert labels(pool) == {"ERM", *(f"IRM · irm_weight = {x}" for x in (1, 10, 100))}
    assert pool.name == RELEASED[0][2]
    assert {"erm-r4-8fa9eadd", "irm-r4-36493c8c"} < set(ids(pool))


def test_another_weight_later_adds_one_model_to_the_same_pool(plan):
    plan(BOTH, {})
    (pool,) = plan(BOTH, {"irm_weight": 10})
    assert labels(pool) == {"ERM", "IRM · irm_weight = 3", "IRM · irm_weight = 10"}


def test_several_keys_give_every_combination(plan):
    (pool,) = plan("cirl", {"learning_rate": "1e-3,0.01,0.010"}, cirl={"tau": "1,5"})
    assert labels(pool) == {
        f"CIRL · tau = {tau} · learning_rate = {rate}" for tau in (1, 5) for rate in (0.001, 0.01)
    }


def test_a_sweep_takes_in_released_models_and_their_pools_name_resolves(
    plan, plan_as_released, workspace
):
    objective, recipe, _, (model,) = RELEASED[2]
    plan_as_released(objective, recipe)
    old = plan_as_released(objective, recipe, mode="exact")
    new = plan(objective, {"learning_rate": "0.001,0.01,0.1"})
    assert len(new[0].learners) == 3 and model in ids(new[0])
    assert len(old) == 2 and not {x.name for x in old} & {x.name for x in new}
    for pool in old:
        link = {"pool": pool.name, "learner": pool.learners[0].id}
        chosen = select(read_study(workspace, "s"), link)
        assert chosen.learner.method == pool.learners[0].method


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
    assert [sum(row[key] for row in rows) for key in ("is_recommended", "is_model_to_take")] == [
        1,
        1,
    ]
    assert "coral_weight = 100" in cas("rank", "s", "--k", 2).out
    tested = cas("backtest", "s", "--k", 2, "--json").json
    assert [row["learners"] for row in tested if row["score"] == "cas"] == [4]
