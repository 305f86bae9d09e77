import pytest

from cas_core.errors import CasError
from cas_core.settings.config import as_config, read_config
from cas_core.settings.requests import RunRequest


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "run.toml").write_bytes(content)
        return RunRequest.parse(**read_config(path, RunRequest))

    return read


def test_a_request_survives_its_file(read):
    request = RunRequest(
        data='/images/a "b"\\c',
        study="猫",
        class_=("dog", "it's"),
        ratio=(1, 4),
        crop=True,
        recipe={"steps": 5, "learning_rate": 1e-4},
        scheduler="tls://node:8786",
    )
    assert read(as_config(request).encode()) == request


def test_a_file_as_people_type_it_gives_the_same_request(read, tmp_path):
    typed = 'Data = "pics"\r\n\r\nSTUDY = "s"\r\nmax-per-class = "5"\r\nobjective = "ERM"\r\n'
    expected = RunRequest(
        data=str(tmp_path / "pics"), study="s", max_per_class=5, objective=("erm",)
    )
    assert read(typed.encode("utf-8-sig")) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'data = "C:\\Users\\me"', "single quotes"),
        (b"seed = 1\nSeed = 2", "sets 'seed' twice"),
        (b"objectives = ['erm']", "Did you mean 'objective'"),
        ("study = 's'".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_is_named(read, content, cause):
    with pytest.raises(CasError, match=cause):
        read(content)
