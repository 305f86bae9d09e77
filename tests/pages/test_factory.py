"""A visitor of the dashboard cannot make a model's own code run."""

from cas_core.settings.plugins import admit_factory
from tests.support.apps import said
from tests.support.factories import CODE, FLAGS, as_a_new_command, trained
from tests.support.images import write_shapes


def test_pages_show_stored_results_and_name_the_flag(
    cas, plugin, run_page, workspace, workers_in_process, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # where the name that the study records would be found
    plugin(CODE)
    shapes = write_shapes(tmp_path / "shapes", per_class=6)
    trained(tmp_path, shapes)
    added = cas("add-model", "s", "own.pt", "--data", shapes, *FLAGS, "--factory", "mine.py:build")
    assert added.status == 0
    as_a_new_command(tmp_path)

    assert said(run_page(workspace, "Circuits", study="s", k=2), "finding")
    assert "--factory mine.py:build" in said(run_page(workspace, "Attention", study="s", k=2))
    form = run_page(workspace, "Runs", view="New run")
    form.button_group("new-kind").set_value("Add checkpoints").run()
    form.text_input("new-data").set_value(str(shapes))
    form.text_area("new-checkpoint").set_value("own.pt")
    form.text_area("new-more").set_value('factory = "mine.py:build"').run()
    assert "only when you type --factory" in said(form)
    assert "Start" not in [button.label for button in form.button]
    assert not (tmp_path / "ran").exists()

    admit_factory("mine.py:build")  # as `cas app --factory` does
    assert "cannot be drawn" not in said(run_page(workspace, "Attention", study="s", k=2))
    assert (tmp_path / "ran").exists()
