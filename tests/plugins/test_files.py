"""Named files: how they load, and how they reach a worker."""

import pytest

from cas_core.errors import CasError
from cas_core.settings.plugins import load_plugin, module_of, read_source
from cas_core.workers import WorkerProcess


def test_a_worker_runs_the_text_that_was_named_and_the_files_beside_it(plugin, tmp_path):
    plugin("WIDTH = 6", "beside.py")
    mark = tmp_path / "ran"
    file = plugin(f"from beside import WIDTH\nopen({str(mark)!r}, 'a').write(str(WIDTH * 7))")
    load_plugin(read_source(file))
    file.unlink()
    with WorkerProcess() as worker:
        worker.submit(int).result()
    assert mark.read_text() == "4242"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1\n1 / 0", "at line 2 of mine.py: ZeroDivisionError: division by zero."),
        ("import absent_package", "No module named 'absent_package'."),
        ("def f(:", "SyntaxError: invalid syntax (mine.py, line 1)."),
        ("raise SystemExit(3)", "SystemExit: 3."),
    ],
)
def test_a_file_that_raises_is_named_in_one_line_and_the_command_goes_on(plugin, cas, text, cause):
    outcome = cas("list", "--json", "--plugin", plugin(text))
    (line,) = outcome.err.splitlines()
    assert outcome.json == []
    assert line.startswith("Warning: The plug-in mine.py failed") and line.endswith(cause)
    with pytest.raises(CasError, match="failed"):
        module_of(read_source(plugin(text)))


def test_what_a_file_prints_stays_out_of_json(plugin, cas):
    outcome = cas("--plugin", plugin("print('hello')"), "list", "--json")
    assert (outcome.json, outcome.err) == ([], "hello\n")


def test_a_missing_file_is_a_mistake(cas):
    assert "no Python file 'absent.py'" in cas("list", "--plugin", "absent.py").mistake
