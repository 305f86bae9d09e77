import pytest

from cas_core.data.catalog import Problem
from tests.support.apps import said, table
from tests.support.images import write_shapes, write_with_copies
from tests.support.studies import look_alike, write_study


def test_counts_pictures_and_every_skipped_file(run_page, workspace):
    problems = [Problem(f"art/{n}.jpg", "The image is cut off or damaged.") for n in range(30)]
    write_study(workspace, classes=3, learners=1, pictures=True, problems=problems)
    app = run_page(workspace, "Data")
    assert said(app, "finding") == "240 images show 3 classes in 4 domains; 30 files were skipped."
    assert table(app, "skipped").to_dict("records") == [vars(problem) for problem in problems]
    assert table(app, "counts")[["images", "train", "val"]].to_numpy().tolist() == 12 * [
        [20, 10, 10]
    ]
    assert sum(element.proto.body.count("<img") for element in app.get("html")) == 36


def test_copies_are_pictured_and_warned_of_beside_accuracy(run_page, workspace):
    study = write_study(workspace, domains="abc", classes=3, learners=2, pictures=True)
    look_alike(study, {"a": 1, "c": 2})
    app = run_page(workspace, "Data")
    assert "1 image occurs in several domains" in said(app)
    assert table(app, "copies")["domain"].tolist() == ["a", "c", "c"]
    (pictures,) = (x.proto.body for x in app.get("html") if 'class="cas-audit' in x.proto.body)
    assert pictures.count("<img") == 2
    for page in ("Ranking", "Mistakes"):
        assert "2 of the 60 images of 'c' are copies" in said(run_page(workspace, page))


def other_data(run_page, workspace, location):
    write_study(workspace, learners=1, classes=3)
    app = run_page(workspace, "Data", view="Check other data")
    return app.text_input(key="new-data").set_value(str(location)).run()


def test_a_column_is_chosen_over_a_preview(run_page, workspace, tmp_path):
    folder = write_with_copies(tmp_path / "in")
    paths = [file.relative_to(folder) for file in sorted(folder.glob("*/*/*"))]
    lines = [f"{path},{path.parts[1]},{'NS'[n % 2]}\n" for n, path in enumerate(paths)]
    (folder / "all.csv").write_text("".join(["path,label,hospital\n", *lines]))
    app = other_data(run_page, workspace, folder)
    assert "could be the column 'hospital'" in said(app)
    assert list(table(app, "preview")) == ["path", "label", "hospital"]
    next(box for box in app.selectbox if box.label == "Domain").set_value("hospital").run()
    assert "57 images of 3 classes in the domains N and S" in said(app)
    assert "--column domain=hospital" in app.code[0].value


@pytest.mark.parametrize("name", ["000.png", "new.xyz"])
def test_a_scan_follows_its_folder(run_page, workspace, tmp_path, name):
    folder = write_shapes(tmp_path / "in", per_class=2, size=8)
    app = other_data(run_page, workspace, folder)
    assert "Found 18 images" in said(app)
    (folder / "a/bar" / name).write_text("no image")
    assert table(app.run(), "skipped")["path"].tolist() == [f"a/bar/{name}"]


@pytest.mark.parametrize(("each", "topped_up"), [(126, True), (128, False)])
def test_circuits_with_too_few_validation_images_are_named(run_page, workspace, each, topped_up):
    write_study(workspace, domains="abc", classes=2, learners=1, widths=(8, 8), each=each)
    notes = said(run_page(workspace, "Data"), "note")
    assert ("top up the circuits of class 000 in a, " in notes) == topped_up
    assert "class 000 in c" not in notes
