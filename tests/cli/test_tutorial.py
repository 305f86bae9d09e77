import re
import shlex
from pathlib import Path

from tests.support.images import write_shapes

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"
SHRUNK = [
    *("--backbone", "convnet", "--extraction", "images_per_class=2", "--extraction", "k_max=30"),
    *("--recipe", "steps=2", "--recipe", "pretrain_steps=2", "--recipe", "batch_size=2"),
]


def test_the_tutorials_commands_lead_to_a_report(cas, workers_in_process, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shapes(tmp_path / "images", classes=("bar", "dot"), per_class=5)
    write_shapes(tmp_path / "new", ("d",), ("bar", "dot"), per_class=3, seed=1)
    Path("new/d").rename("night-camera")
    for line in re.findall(r"^cas (.+)$", TUTORIAL.read_text(encoding="utf-8"), re.MULTILINE):
        words = shlex.split(line)
        outcome = cas(*words, *(SHRUNK if words[0] == "run" else ()))
        assert outcome.status == 0, (line, outcome.err)
    assert "CORAL" in Path("report.html").read_text(encoding="utf-8")
    assert Path("model.safetensors").exists()
