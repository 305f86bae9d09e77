from cas_core.data.catalog import Problem
from tests.support.apps import said, table
from tests.support.studies import write_study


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
