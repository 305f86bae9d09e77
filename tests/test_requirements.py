import tomllib
from pathlib import Path

TOP = Path(__file__).parents[1]


def test_requirements_are_the_projects_dependencies():
    declared = tomllib.loads((TOP / "pyproject.toml").read_text())["project"]["dependencies"]
    lines = (TOP / "requirements.txt").read_text().splitlines()
    assert [line for line in lines if not line.startswith("#")] == [*declared, "-e ."]
