"""The clicks of the Mistakes and Repair pages, in a real browser."""

import csv
import io
import shutil

import pytest
from playwright.sync_api import expect

import cas_core
from cas_core.estimates.mistakes import files_of, mistakes_of
from cas_core.study.labels import read_labels
from cas_core.study.reader import read_study
from tests.pages.test_in_browser import params_of
from tests.support.studies import HOSTILE, NEW_DOMAIN, write_study


def saved_rows(user, name):
    content = user.download(user.page.locator(f".st-key-csv-{name} button"))
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def upload(user, text):
    file = {"name": "my *labels*.csv", "mimeType": "text/csv", "buffer": text.encode()}
    user.page.locator("input[type=file]").set_input_files(file)
    expect(user.page.get_by_role("button", name="Keep these labels")).to_be_enabled()
    return user.settle().press("Keep these labels")


@pytest.fixture(scope="module")
def hostile(served):
    write_study(served, "odd-names", **NEW_DOMAIN | {"classes": HOSTILE}, pictures=True)
    return read_study(served, "odd-names")


def test_from_a_cell_to_its_images_and_circuits(hostile, visit):
    model = hostile.learner("resnet18-erm")
    found = mistakes_of(hostile, model, "sketch")
    user = visit("Mistakes", study=hostile.name, domain="sketch", maps=0)
    for row, column in ((1, 1), (3, 4)):
        true, predicted, count = (
            model.classes[row],
            model.classes[column],
            found.counts[row, column],
        )
        user.click_point("confusion", column, row)
        assert f"{count:.0f} of 40 images of {true}" in user.finding
        expect(user.page.locator(".cas-cards figure")).to_have_count(min(count, 16))
        assert user.page.locator(".cas-cards figure b").first.inner_text() == predicted
        rows = saved_rows(user, "images")
        assert [(x["label"], x["predicted"]) for x in rows] == [(true, predicted)] * int(count)

    user.follow(f"Circuits of {true}")
    assert (params_of(user)["cls"], "other" in params_of(user)) == (true, False)
    assert true in user.finding
    assert not [url for url in user.requests if url.endswith(("/x", "/b"))]


def test_labels_by_a_click_and_from_a_file(hostile, visit):
    user = visit("Repair", study=hostile.name, domain="camera")
    buttons = user.page.locator(".st-key-cas-class-buttons button")
    assert {x.replace("\u2060", "") for x in buttons.all_inner_texts() if x} == set(HOSTILE)
    first = user.page.locator(".cas-asked > img").get_attribute("alt")
    user.press("__init__")
    files = files_of(hostile, hostile.learner("resnet18-erm"), "camera").set_index("path")["id"]
    assert read_labels(hostile.folder, "camera")[files[first]].name == "__init__"
    expect(user.page.locator(".cas-asked > img")).not_to_have_attribute("alt", first)

    one, two = files.drop(first).index[:2]
    user.page.get_by_text("Labels from a file").click()
    upload(user, f"path,class\n{one},猫\n{two},yeti\n")
    assert "my *labels*.csv, line 3" in user.page.locator(".cas-warning").inner_text()
    assert len(read_labels(hostile.folder, "camera")) == 1
    upload(user, f"Path;Class\n{one};猫\n{two};=1+1\n")
    given = read_labels(hostile.folder, "camera")
    assert [(given[files[x]].name, given[files[x]].random) for x in (one, two)] == [
        ("猫", False),
        ("=1+1", False),
    ]
    expect(user.page.get_by_text("Your 3 labels")).to_be_visible()


@pytest.mark.acceptance
def test_a_real_repair_has_maps_circuits_and_a_file(demo_workspace, served, visit, tmp_path):
    shutil.copytree(demo_workspace.study("demo").path, served.study("mended").path)
    shutil.copy(demo_workspace.locations_path("demo"), served.locations_path("mended"))
    user = visit("Repair", study="mended", domain="street").press("Make the repaired model")
    expect(user.page.locator(".cas-finding").last).to_contain_text("The repair ")
    file = tmp_path / "model.safetensors"
    file.write_bytes(user.download(user.page.get_by_role("button", name="Export the model").first))
    study = read_study(served, "mended")
    made = study.learner(params_of(user)["learner"])
    rows, root = files_of(study, made, "street"), study.image_root(study.catalog_of(made))
    model = cas_core.load_model(file)
    logits = model(model.prepare(root / path for path in rows["path"])).detach().numpy()
    assert logits == pytest.approx(made.predictions("street").logits, abs=0.1)

    user.follow("See its mistakes")
    expect(user.plot("similarity")).to_be_visible()
    expect(user.page.get_by_alt_text("Attention for").first).to_be_visible()
    assert "It has seen street" in user.text
