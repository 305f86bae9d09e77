"""A user's objective: in the training loop, in workers, and in a study that outlives it."""

import shlex
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cas_core import CasError, register_objective
from cas_core.runs.plans import plan_run
from cas_core.settings.objectives import OBJECTIVES
from cas_core.settings.plugins import forget_plugins, load_plugin, read_source
from cas_core.study.progress import runs_of
from cas_core.study.reader import read_study
from tests.runs.test_cluster import await_workers, scheduler, worker  # noqa: F401
from tests.support.apps import table
from tests.support.browser import ROOT
from tests.support.runs import eventually

EXAMPLE = ROOT / "examples" / "groupdro.py"
CELL = """
import torch
from cas_core import register_objective

SCALE = 3.0

@register_objective("scaled", settings={"power": 1})
class Scaled(torch.nn.Module):
    def __init__(self, context):
        super().__init__()
        self.context = context

    def forward(self, batch, step):
        logits = self.context.head(self.context.encode(batch.inputs))
        loss = torch.nn.functional.cross_entropy(logits, batch.labels)
        return loss, {"loss": loss, "scale": SCALE ** self.context.settings["power"]}
"""


@pytest.fixture
def groupdro(plugin):
    load_plugin(read_source(EXAMPLE))


def test_the_example_takes_the_steps_of_the_papers_algorithm(groupdro):
    rng, eta, rate = np.random.default_rng(0), 0.7, 0.1
    inputs, labels = rng.normal(size=(15, 7)), rng.integers(2, size=15)
    head = torch.nn.Linear(7, 2, bias=False).double()
    weights, q = head.weight.detach().numpy().copy(), np.full(3, 1 / 3)
    context = SimpleNamespace(head=head, encode=lambda x: x, domains=3)
    context.settings = {"groupdro_eta": eta}
    objective = OBJECTIVES["groupdro"].code(context).double()
    batch = SimpleNamespace(inputs=torch.tensor(inputs), labels=torch.tensor(labels), domains=3)
    for step in range(4):
        objective.update(batch, step, torch.optim.SGD(head.parameters(), rate))
        p = np.exp(inputs @ weights.T)
        p /= p.sum(axis=1, keepdims=True)
        q *= np.exp(eta * -np.log(p[range(15), labels]).reshape(3, 5).mean(axis=1))
        q /= q.sum()
        weights -= rate * ((p - np.eye(2)[labels]) * np.repeat(q / 5, 5)[:, None]).T @ inputs
    assert head.weight.detach().numpy() == pytest.approx(weights)


@pytest.mark.acceptance
def test_a_study_made_with_it_opens_without_it_and_loads_no_code(
    groupdro, tiny_run, give, cas, workspace, run_page, tmp_path
):
    sweep = tiny_run.recipe | {"groupdro_eta": "0.01,1"}
    request = tiny_run.replace(objective=("erm", "groupdro"), recipe=sweep)
    assert request.command().endswith(shlex.join(["--plugin", str(EXAMPLE)]))
    assert give(request).status == 0
    asked = [(command, "s", "--k", 2, "--json") for command in ("rank", "backtest")]
    ranking, tested = (cas(*words).json for words in asked)
    assert len({row["pool"] for row in ranking}) == 1
    assert [row["cas"] is None for row in ranking] == [False] * 3

    forget_plugins()
    for row in ranking:  # only the plug-in knows how its name is spelt
        row["label"] = row["label"].replace("GroupDRO", "GROUPDRO")
    assert [cas(*words).json for words in asked] == [ranking, tested]
    assert set(table(run_page(workspace, "Ranking", k=2), "ranking")["label"]) == {
        "ERM",
        "GROUPDRO · groupdro_eta = 0.01",
        "GROUPDRO · groupdro_eta = 1",
    }
    model = next(x for x in read_study(workspace, "s").learners if x.objective == "groupdro")
    assert "worst_risk" in model.folder.training().history
    for words in (
        ("report", "s", "--k", 2, "--no-images", "-o", tmp_path / "r.html"),
        ("extend", "s", model.id, "--effect", "margin"),
        ("runs", "s"),
    ):
        assert cas(*words).status == 0, words
    assert "--plugin" in cas("extend", "s", model.id, "--ratio", 8).mistake
    assert "groupdro" not in OBJECTIVES
    stored = (x.read_bytes() for x in workspace.path.rglob("*.json"))
    assert not any(EXAMPLE.name.encode() in content for content in stored)


def test_one_that_raises_fails_its_own_model_only(tiny_run, give, plugin, workspace):
    load_plugin(read_source(plugin(CELL.replace("SCALE **", "ABSENT **"))))
    outcome = give(tiny_run.replace(objective=("scaled", "erm"), no_circuits=True))
    (line,) = (line for line in outcome.err.splitlines() if "ABSENT" in line)
    assert "The objective 'scaled' failed at line 16 of mine.py: NameError" in line
    assert outcome.status == 0 and "Traceback" not in outcome.err
    trained = {x.objective: x.trained for x in read_study(workspace, "s").learners}
    assert trained == {"erm": True, "scaled": False}


def test_a_models_id_follows_the_file_and_its_settings(tiny_run, plugin, workspace):
    def planned(text, **recipe):
        load_plugin(read_source(plugin(text)))
        request = tiny_run.replace(objective="scaled", recipe=recipe)
        return plan_run(workspace, request, lambda _: None)[0].id

    first = planned(CELL)
    assert first == planned(CELL, power="1")
    assert len({first, planned(CELL.replace("3.0", "4.0")), planned(CELL, power=2)}) == 3
    with pytest.raises(CasError, match="Bad power 'high'"):
        planned(CELL, power="high")


def test_the_form_offers_it(groupdro, workspace, run_page):
    assert "GroupDRO" in run_page(workspace, "Runs").button_group("new-objective").options


def test_what_is_no_objective_is_refused(plugin):
    with pytest.raises(CasError, match=r"torch\.nn\.Module"):
        register_objective("mine")(lambda context: None)
    with pytest.raises(CasError, match="'steps' is taken"):
        register_objective("mine", settings={"steps": 1})


@pytest.mark.acceptance
@pytest.mark.parametrize("where", ["local", "detached", "dask"])
def test_a_files_and_a_cells_reach_the_workers(where, request, tiny_run, cas, plugin, workspace):
    exec(CELL, {"__name__": "__main__"})
    load_plugin(read_source(plugin(EXAMPLE.read_text(encoding="utf-8"))))
    run = tiny_run.replace(objective=("groupdro", "scaled"), no_circuits=True)
    words = shlex.split(run.replace(recipe=run.recipe | {"power": 2}).command())[1:]
    if where == "dask":
        address = request.getfixturevalue("scheduler")
        with request.getfixturevalue("worker")("one", ""):
            await_workers(address, "one")
            outcome = cas(*words, "--scheduler", address)
    else:
        outcome = cas(*words, *["--detach"] * (where == "detached"))
    assert outcome.status == 0, outcome.err
    eventually(lambda: runs_of(workspace, "s")[0].state in ("done", "failed"), pause=0.2)
    dro, scaled = (x.folder.training().history for x in read_study(workspace, "s").learners)
    assert max(dro["top_weight"]) > 0.5 and set(scaled["scale"]) == {9}
