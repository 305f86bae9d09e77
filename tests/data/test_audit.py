import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import cas_core
from cas_core.audit import audit_labels, copies, copy_warnings, thin_classes
from cas_core.cli.main import main
from cas_core.data.catalog import COLUMNS, Catalog, Problem
from cas_core.data.scan import scan
from cas_core.errors import CasError
from cas_core.report.summary import Summary
from cas_core.runs.managing import list_studies
from cas_core.settings.measurements import DataOptions
from cas_core.study.reader import read_study
from tests.support.images import write_with_copies
from tests.support.studies import look_alike, write_study


def test_copies_are_found_in_a_scan_and_after_it_is_stored(workspace, tmp_path):
    catalog = scan(write_with_copies(tmp_path / "in"), DataOptions(window="0,9")).catalog
    study = workspace.study("s")
    study.write_catalog(catalog)
    stored = study.catalog(study.catalog_records()[0])
    assert stored.window == study.window() == "0,9"
    for each in (catalog, stored):
        found = copies([each]).groupby(["exact", "across"])["path"].agg(list).to_dict()
        assert found == {
            (False, "domains"): ["a/bar/original.png", "c/bar/small.jpg"],
            (True, "domains"): ["b/dot/again.png", "c/dot/000.png"],
        }


def test_a_released_catalog_keeps_its_scaling_and_shows_its_equal_files(workspace, tmp_path):
    study = workspace.study("s")
    study.write_catalog(scan(write_with_copies(tmp_path / "in")).catalog)
    for name, later in (("catalog", "window"), ("images", "look")):
        (file,) = study.path.glob(f"catalogs/*/{name}.json")
        record = json.loads(file.read_text())
        del record[later]
        file.write_text(json.dumps(record))
    assert study.window() == "full"
    assert copies([study.catalog(study.catalog_records()[0])])["exact"].tolist() == [True, True]


def test_a_group_is_named_by_the_gravest_thing_that_it_spans():
    rows = [(1, "x", "train"), (1, "x", "train"), (2, "x", "train"), (2, "y", "train")]
    rows += [(3, "x", "train"), (3, "y", "val"), (4, "x", "val")]
    images = pd.DataFrame([(i, "p", "a", *rest) for i, *rest in rows], columns=COLUMNS)
    found = copies([Catalog(images)]).drop_duplicates("group")
    assert found["across"].tolist() == ["splits", "classes", "nothing"]


def test_thin_classes_are_few_or_small_beside_the_others():
    sizes = {("a", "x"): 500, ("a", "y"): 400, ("a", "z"): 79, ("b", "x"): 20, ("b", "y"): 19}
    rows = [(0, "p", *key, "train") for key, size in sizes.items() for _ in range(size)]
    thin = thin_classes([Catalog(pd.DataFrame(rows, columns=COLUMNS))])
    assert thin.iloc[:, :3].to_numpy().tolist() == [["b", "z", 0], ["b", "y", 19], ["a", "z", 79]]


def test_copies_of_source_images_are_named_wherever_accuracy_is(workspace, capsys):
    folder = write_study(workspace, domains="abc", learners=2, features=True, assessed="new")
    study = read_study(workspace, "planted")
    assert copy_warnings(study, study.learners[0], "c") == []
    look_alike(folder, {"a": 1, "c": 3, "new": 2})
    study = read_study(workspace, "planted")
    (held_out,) = copy_warnings(study, study.learners[0], "c")
    assert held_out.startswith("3 of the ")
    assert copy_warnings(study, study.learners[0], "a") == []
    assert held_out in Summary(study, "c").warnings
    assert Summary(study, "new").warnings[0].startswith("2 of the ")
    ranking = cas_core.open_study("planted", workspace.path).ranking()
    assert all(held_out in warnings for warnings in ranking["warnings"])
    for command in ("rank", "backtest"):
        main([command, "planted", "--workspace", str(workspace.path)])
        assert capsys.readouterr().err.count(held_out) == 1


def test_a_new_domain_s_summary_says_what_was_skipped(workspace):
    folder = write_study(workspace, learners=1, features=True, assessed="new")
    catalog = folder.catalog(read_study(workspace, "planted").assessed["new"])
    folder.write_catalog(replace(catalog, problems=(Problem("x.xyz", "Odd."),)), "assessed")
    found = Summary(read_study(workspace, "planted"), "new").warnings
    assert found[0] == "1 file was skipped. 'x.xyz': Odd."


def test_a_changed_label_is_found_by_the_stored_features(workspace):
    write_study(workspace, domains="abc", classes=3, learners=1, features=True, weights=True)
    for what, file in read_study(workspace, "planted").learners[0].files.items():
        if what.images.split == "train":  # as after a run, which measures no training image
            Path(file.path).unlink()
    study = read_study(workspace, "planted")
    images = study.catalog(study.catalogs[0]).images.copy()
    row = images.index[(images["domain"] == "c") & (images["label"] == "class 001")][0]
    images.loc[row, "label"] = "class 002"
    found = audit_labels(study, [Catalog(images)])
    first = found.doubted.iloc[0]
    assert (first["path"], first["likely"]) == (images["path"][row], "class 001")
    assert (found.checked, found.labelled) == (120, 180)
    assert found.rest.command().endswith(f"{study.learners[0].id} --audit --no-circuits")


def test_an_empty_folder_is_not_where_the_images_are(workspace):
    write_study(workspace, learners=1)
    (workspace.path / "pictures/planted/0/0").mkdir(parents=True)
    study = read_study(workspace, "planted")
    assert list_studies(workspace)["images"].tolist() == [False]
    with pytest.raises(CasError, match="no longer at"):
        study.image_root(study.catalogs[0])


def test_the_command_audits_a_folder(workspace, tmp_path, capsys):
    command = ["data", "check", str(write_with_copies(tmp_path / "in"))]
    main([*command, "--workspace", str(workspace.path)])
    assert "2 images occur in several domains" in capsys.readouterr().out
    main([*command, "--workspace", str(workspace.path), "--json"])
    found = json.loads(capsys.readouterr().out)
    assert (len(found["copies"]), len(found["thin"]), found["doubted_labels"]) == (4, 9, [])
