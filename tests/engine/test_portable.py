import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from cas_core import CasError, load_model
from cas_core.ranking.robustness import recommended
from cas_core.study.reader import read_study

MANUAL = (Path(__file__).parents[2] / "docs" / "sharing.md").read_text(encoding="utf-8")
# A run keeps the frozen part's activations in float16, and the exported model does not.
CLOSE = 2e-3


def held_out_files(study, learner):
    record = study.catalog_of(learner)
    paths = study.catalog(record).images.drop_duplicates("id").set_index("id")["path"]
    return [study.image_root(record) / paths[i] for i in learner.predictions("street").ids]


def test_the_manuals_lines_give_the_stored_logits(
    cas, demo_workspace, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (command,) = re.findall(r"```sh\ncas (export-model .*)\n", MANUAL)
    told = cas(*command.split(), "--workspace", demo_workspace.path).err
    study = read_study(demo_workspace, "demo")
    learner = max(study.folds[0].learners, key=recommended)
    assert f"{learner.id}, which was trained without 'street'" in told

    shutil.copy(held_out_files(study, learner)[0], "picture.png")
    (lines,) = re.findall(r"```python\n(.*?)```", MANUAL, re.S)
    exec(lines, names := {})
    stored = learner.predictions("street").logits[0]
    np.testing.assert_allclose(names["logits"][0], stored, atol=CLOSE)
    assert capsys.readouterr().out == f"{learner.classes[stored.argmax()]}\n"


@pytest.mark.parametrize("name", ["convnet-cirl", "convnet-erm-r16"])
def test_a_named_learner_predicts_as_it_did(cas, demo_workspace, tmp_path, name):
    path = tmp_path / "model.safetensors"
    cas("export-model", "demo", name, "-o", path, "--workspace", demo_workspace.path)
    study, random_state = read_study(demo_workspace, "demo"), torch.get_rng_state()
    learner, model = study.learner(name), load_model(path)
    logits = model(model.prepare(held_out_files(study, learner)))
    np.testing.assert_allclose(logits, learner.predictions("street").logits, atol=CLOSE)
    assert torch.equal(torch.get_rng_state(), random_state)

    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    for other in (path, learner.folder.weights_path):
        with pytest.raises(CasError, match="is no file from `cas export-model`"):
            load_model(other)
