"""What Windows does otherwise, acted out here."""

import io
import json
from pathlib import Path

import pytest

from cas_core.cli.main import main
from cas_core.study.files import write_bytes


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_any_name_can_be_printed_under_code_page_1252(workspace, monkeypatch, flags):
    workspace.study("é猫𠀀").create()
    output = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", output)
    assert main(["list", *flags]) == 0
    text = output.buffer.getvalue().decode("cp1252")
    assert json.loads(text)[0]["study"] == "é猫𠀀" if flags else r"é\u732b\U00020000" in text


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def while_read(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", while_read)
    monkeypatch.setattr("cas_core.study.files._PAUSES", (0, 0))
    write_bytes(tmp_path / "run.json", b"new")
    refusals += [PermissionError()] * 3
    with pytest.raises(PermissionError):
        write_bytes(tmp_path / "run.json", b"newer")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_the_dashboard_is_waited_for_where_exec_replaces_nothing(cas, monkeypatch):
    monkeypatch.setattr("cas_core.cli.app._EXEC_REPLACES", False)
    monkeypatch.setattr("subprocess.call", lambda command, env: 7)
    assert cas("app").status == 7
