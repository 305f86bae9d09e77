"""What the first release offered, as it listed it in fixtures/released. Never edit that to pass.

tests/pages/test_released_links.py holds its URLs.
"""

import inspect
import json
import re
import shutil
from functools import reduce
from operator import attrgetter
from pathlib import Path

import click
import numpy as np
import pytest

import cas_core
from cas_core.cli.commands import cas as root
from cas_core.study.reader import read_study
from tests.support.images import write_shapes

RELEASED = Path(__file__).with_name("fixtures") / "released"
INTERFACE = json.loads((RELEASED / "interface.json").read_bytes())
# CHANGELOG.md says why these are gone.
WITHDRAWN = {"estimate", "is_recommended"}


@pytest.fixture
def shapes(workspace):
    shutil.copytree(RELEASED.with_name("format-1") / "studies", workspace.path / "studies")


@pytest.mark.parametrize(("name", "then"), INTERFACE["commands"].items())
def test_a_command_takes_its_arguments_and_flags(name, then):
    command = reduce(lambda group, word: group.commands[word], name.split()[1:], root)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    assert len(arguments) >= len(then["arguments"])
    assert not any(each.required for each in arguments[len(then["arguments"]) :])
    options = [each for each in command.params if isinstance(each, click.Option)]
    flags = {flag: each for each in options for flag in each.opts + each.secondary_opts}
    for flag, kind in then["flags"].items():
        assert flags[flag].is_flag == (kind == "switch"), flag
        assert flags[flag].multiple or kind != "repeatable", flag
    assert {flag for flag, each in flags.items() if each.required} <= {"-o", "--output"}


@pytest.mark.parametrize(("name", "then"), INTERFACE["python"].items())
def test_a_python_name_takes_its_arguments(name, then):
    """As in a signature: `*name` is given by keyword, and `**name` takes any keyword."""
    found = attrgetter(name)(cas_core)
    assert name.partition(".")[0] in cas_core.__all__
    if then is None:
        assert issubclass(found, Exception)
        return
    now = [each for each in inspect.signature(found).parameters.values() if each.name != "self"]
    by_name = {each.name: each for each in now}
    for place, parameter in enumerate(then):
        keyword, _, default = parameter.lstrip("*").partition("=")
        if parameter.startswith("**"):
            assert now[-1].kind is inspect.Parameter.VAR_KEYWORD
            continue
        assert parameter.startswith("*") or now[place].name == keyword
        kept = by_name.pop(keyword)
        assert not default or repr(kept.default) == default
    assert all(x.default is not x.empty or x.kind is x.VAR_KEYWORD for x in by_name.values())


def keys_in(value):
    """Those of nested objects too, as `outer.inner`."""
    if isinstance(value, list):
        return {key for each in value for key in keys_in(each)}
    if not isinstance(value, dict):
        return set()
    return {*value, *(f"{key}.{inner}" for key in value for inner in keys_in(value[key]))}


@pytest.mark.parametrize("name", INTERFACE["json"])
def test_a_command_prints_its_json_keys(name, cas, workspace, demo_workspace, workers_in_process):
    for part in ("studies", "locations", "runs"):
        shutil.copytree(demo_workspace.path / part, workspace.path / part)
    demo = read_study(workspace, "demo")
    images = workspace.path / "images"
    if name == "assess":
        for folder in (demo.image_root(demo.catalogs[0]) / "street").iterdir():
            (images / folder.name).mkdir(parents=True)
            shutil.copy(min(folder.iterdir()), images / folder.name)
    if name == "data check":
        (write_shapes(images, classes=("bar", "dot"), per_class=5) / "a/bar/bad.png").write_text("")
    arguments = {
        "rank": ["demo"],
        "backtest": ["demo"],
        "matrix": ["demo", "convnet-erm-r4", "printed", "street"],
        "assess": ["demo", images],
        "data check": [images],
    }
    printed = cas(*name.split(), *arguments.get(name, []), "--json").json
    kept = {key for key in INTERFACE["json"][name] if WITHDRAWN.isdisjoint(key.split("."))}
    assert kept <= keys_in(printed)


def name_of(cells):
    """Without the digits of a pool's key, which follow the format."""
    return re.sub(r"-[0-9a-f]{6}'", "'", repr(cells))


@pytest.mark.parametrize("study", ["shapes", "pacs-example"])
def test_a_released_study_opens_with_the_same_numbers(study, cas, shapes):
    assert study == "shapes" or cas("example").status == 0
    for line, (keys, *rows) in json.loads((RELEASED / f"{study}.json").read_bytes()).items():
        # A back-test no longer takes the study's saved K by itself.
        saved = ("--k", 3) if line == "backtest shapes" else ()
        outcome = cas(*line.split(), *saved, "--json")
        assert "damaged" not in outcome.err and "missing" not in outcome.err
        printed = outcome.json if isinstance(outcome.json, list) else [outcome.json]
        # The first keys name a row. Later scores may add rows to the back-test.
        now = {name_of([row[key] for key in keys[:2]]): row for row in printed}
        for row in rows:
            found = printed[0] if line.startswith("matrix") else now[name_of(row[:2])]
            for key, then in zip(keys, row, strict=True):
                if key == "pool" or key in WITHDRAWN:
                    continue
                if key == "matrix" or isinstance(then, float):
                    then = pytest.approx(np.array(then), rel=1e-4, abs=1e-6)
                assert found[key] == then, (line, row[0], key)
