"""Code loads from a typed flag, an entry point or a call, and from nothing that is stored."""

import json
import sys

import pytest

from cas_core import CasError
from cas_core.ranking.scores import SCORES
from cas_core.runs.runner import PLANNERS, new_run, resume
from cas_core.settings import plugins as registry
from cas_core.study.progress import runs_of
from tests.support.apps import said
from tests.support.browser import ROOT, Visitor, serving
from tests.support.measured import CAS

INSTALLED = """
from cas_core import register_score

register_score("seven")(lambda model: 7)

def set_up():
    register_score("eight")(lambda model: 8)
"""


@pytest.fixture
def marking(plugin, tmp_path):
    """A plug-in that must not run."""
    yield plugin(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    assert not (tmp_path / "ran").exists()


def test_no_request_has_the_field():
    assert not [name for kind in PLANNERS for name in kind.model_fields if "plugin" in name]


@pytest.mark.parametrize("key", ["plugin", "plugins", "objective", "recipe.plugin"])
def test_a_toml_file_loads_nothing(key, marking, tiny_run, cas, tmp_path):
    (tmp_path / "run.toml").write_text(f"{key} = '{marking}'")
    line = cas("run", tiny_run.data, "--study", "s", "--config", tmp_path / "run.toml").mistake
    assert "Unknown" in line and "plugin" in line


def test_the_forms_more_settings_load_nothing(marking, tiny_run, workspace, run_page):
    app = run_page(workspace, "Runs")
    app.text_input("new-data").set_value(tiny_run.data)
    app.text_area("new-more").set_value(f"plugin = '{marking}'").run()
    assert "Unknown setting 'plugin'" in said(app)
    assert "Start" not in [button.label for button in app.button]


def test_a_runs_record_loads_nothing(marking, tiny_run, workspace, started):
    path = new_run(workspace, [tiny_run]).record_path
    record = json.loads(path.read_text())
    record["requests"][0]["values"]["plugin"] = [str(marking)]
    path.write_text(json.dumps(record))
    with pytest.raises(CasError, match="Unknown setting 'plugin'"):
        resume(workspace, runs_of(workspace, "s")[0])


def test_a_study_loads_nothing(marking, planted, cas, monkeypatch):
    """Its names of an objective and a kernel are those of a module that could be imported."""
    monkeypatch.syspath_prepend(marking.parent)
    (planted.folder.path / marking.name).write_bytes(marking.read_bytes())
    planted.folder.edits_path.write_text('{"default_setting": {"kernel": "mine"}}')
    path = planted.learners[0].folder.record_path
    record = json.loads(path.read_text())
    record["spec"] |= {"objective": "mine", "plugin": str(marking)}
    path.write_text(json.dumps(record))
    rows = cas("rank", "planted", "--json").json
    assert [row["cas"] is None for row in rows if row["objective"] == "mine"] == [False]


def test_an_installed_entry_point_loads_and_a_broken_one_is_named(
    planted, cas, plugin, tmp_path, monkeypatch
):
    plugin(INSTALLED, "cas_seven.py")
    (info := tmp_path / "cas_seven-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: cas-seven\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[cas.plugins]\ngone = cas_gone\nseven = cas_seven\neight = cas_seven:set_up\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_installed_loaded", False)
    try:
        outcome = cas("rank", "planted", "--by", "seven", "--json")
    finally:
        SCORES.forget("seven")
        SCORES.forget("eight")
        del sys.modules["cas_seven"]
    assert {row["seven"] for row in outcome.json} == {7}
    assert [line for line in outcome.err.splitlines() if "gone" in line] == [
        "Warning: The plug-in 'gone' failed: ModuleNotFoundError: No module named 'cas_gone'."
    ]


@pytest.mark.acceptance
def test_cas_app_takes_the_flag(planted, workspace, browser):
    command = (CAS, "app", "--plugin", ROOT / "examples" / "jaccard_kernel.py", "--port")
    with serving(workspace, command) as server:
        visitor = Visitor(browser).open(server.url("Ranking", kernel="jaccard"))
        shown = visitor.page.get_by_role("combobox", name="Kernel")
        assert shown.input_value() == "Weighted Jaccard"
        assert visitor.finding.startswith("The model to take is")
