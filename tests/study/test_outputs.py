import errno
import os

import pytest

from cas_core.cli.commands import cas as commands
from cas_core.study.workspace import Workspace
from tests.support.runs import stamps
from tests.support.studies import write_study

SMALL = {"classes": 3, "domains": ("a", "b", "c"), "learners": 1, "widths": (16, 16), "k_max": 4}
WRITERS = [name for name, x in commands.commands.items() if any("-o" in p.opts for p in x.params)]


@pytest.mark.parametrize("command", WRITERS)
def test_an_output_replaces_neither_a_studys_file_nor_a_pipe(cas, workspace, tmp_path, command):
    study = write_study(workspace, **SMALL)
    elsewhere = write_study(Workspace(tmp_path / "other"), **SMALL)
    (tmp_path / "link").symlink_to(study.manifest_path)
    os.mkfifo(tmp_path / "pipe")
    before = stamps(tmp_path)
    words = (command, study.name, *(("c", "--draw", 5) if command == "label" else ()))
    for path in (
        study.manifest_path,
        study.edits_path,
        elsewhere.manifest_path,
        workspace.locations_path(study.name),
        tmp_path / "link",
    ):
        assert "a study's own files" in cas(*words, "-o", path).mistake
    assert "not a regular file" in cas(*words, "-o", tmp_path / "pipe").mistake
    assert (tmp_path / "pipe").is_fifo()
    assert stamps(tmp_path) == before


def test_a_full_disk_is_named_by_the_file_that_was_being_written(
    cas, workspace, tmp_path, monkeypatch
):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_study(workspace, **SMALL)
    monkeypatch.setattr("zipfile.ZipFile.write", full)
    said = cas("export", "planted", "-o", tmp_path / "stick" / "s.zip").mistake
    assert f"The disk that holds {tmp_path / 'stick'} is full" in said
    assert not list((tmp_path / "stick").iterdir())
