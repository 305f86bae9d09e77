"""Every parameter of the first release's URLs still changes what its page shows."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from cas_core.data.catalog import Catalog
from cas_core.study.files import write_record
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from tests.support.apps import said
from tests.support.maps import answer_here
from tests.support.studies import write_study

LINKS = json.loads((Path(__file__).parents[1] / "fixtures/released/links.json").read_bytes())
# What every page shares is a quick test, and each page's own parameters are left to acceptance.
SHARED = {"study", "target", "learner", "k", "epsilon", "kernel", "effect", "r", "pool", "cls"}
WIDGETS = ("selectbox", "multiselect", "slider", "select_slider", "toggle", "text_input")


@pytest.fixture(scope="module")
def studies(demo_workspace, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("links"))
    for part in ("studies", "locations", "runs"):
        shutil.copytree(demo_workspace.path / part, workspace.path / part)
    run = next(workspace.runs_path("demo").glob("*/"))
    again = shutil.copytree(run, run.with_name("0-earlier")) / "run.json"
    again.write_text(json.dumps(json.loads(again.read_bytes()) | {"state": "cancelled"}))

    small = {"widths": (64, 64), "domains": ("art", "photo", "sketch")}
    write_study(workspace, "wide", classes=25, learners=1, **small)
    options = {"targets": ("photo", "sketch"), "ratios": (16,), "effects": ("logit", "margin")}
    classes = ("dog", "elephant", "giraffe")
    folder = write_study(workspace, classes=classes, learners=13, **options, **small)
    for name in ("later", "latest"):
        row = {"id": 1, "path": "1.png", "domain": name, "label": "dog", "split": "val"}
        folder.write_catalog(Catalog(pd.DataFrame([row]), "One image."), "assessed")
    # Measured in a second way too, the first model lies in two pools.
    first = read_study(workspace, "planted").pools[0].learners[0]
    methods = (*first.record.extractions, first.method.replace(images_per_class=8))
    write_record(first.folder.record_path, first.record.model_copy(update={"extractions": methods}))
    return workspace


def stand_ins(study):
    """What the capitals in the list stand for, since ids and units belong to a study."""
    learners = study.pools[0].learners
    pools = [pool.name for pool in study.pools if learners[0].id in {x.id for x in pool.learners}]
    layer = learners[0].table(learners[0].fold.sources[0]).layers[0]
    units = [f"{layer.site}/{layer.kind}/{number}" for number in (0, 1)]
    runs = [run.name for run in study.workspace.runs_path(study.name).glob("*/")]
    kinds = {"LEARNER": [x.id for x in learners], "POOL": pools, "UNIT": units, "RUN": runs}
    return {
        prefix + kind: name
        for kind, names in kinds.items()
        for prefix, name in zip(("", "OTHER_", "THIRD_"), names, strict=False)
    }


def shown(app):
    """All that a visitor sees, without the addresses of links, which repeat any parameter."""
    return repr(
        [
            [element.proto.body for element in app.get("html")],
            [element.proto.json for element in app.get("bidi_component")],
            [element.proto.label for element in app.get("page_link")],
            [table.value.to_csv() for table in app.dataframe],
            [widget.value for kind in WIDGETS for widget in app.get(kind)],
        ]
    )


@pytest.mark.parametrize(
    "link",
    [
        pytest.param(
            link,
            id=f"{link['page']}-{link['name']}",
            marks=[pytest.mark.acceptance] * (link["name"] not in SHARED),
        )
        for link in LINKS
    ],
)
def test_each_value_of_a_parameter_gives_a_page_of_its_own(link, studies, run_page, monkeypatch):
    answer_here(monkeypatch)
    names, pages = stand_ins(read_study(studies, link["study"])), set()
    for value in link["values"]:
        params = {"study": link["study"], **link["beside"], link["name"]: value}
        app = run_page(studies, link["page"], **{k: names.get(v, v) for k, v in params.items()})
        assert "This link" not in said(app, "warning")
        pages.add(shown(app))
    assert len(pages) == len(link["values"])
