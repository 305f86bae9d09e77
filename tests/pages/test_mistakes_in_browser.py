"""The clicks of the Mistakes and Repair pages, in a real browser."""

import csv
import io

from playwright.sync_api import expect

from cas_core.estimates.labels import label_table
from cas_core.estimates.mistakes import mistakes_of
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


def test_from_a_cell_to_its_images_and_to_labels_by_click_key_and_file(served, visit):
    write_study(served, "odd-names", **NEW_DOMAIN | {"classes": HOSTILE, "each": 20}, pictures=True)
    study = read_study(served, "odd-names")
    model = study.learner("resnet18-erm")
    count = int(mistakes_of(study, model, "sketch").counts[3, 4])
    true, predicted = model.classes[3:]
    user = visit("Mistakes", study=study.name, domain="sketch", learner=model.id, maps=0)
    user.click_point("confusion", 4, 3)
    assert params_of(user)["other"] == predicted
    assert f"{count} of 20 images of {true}" in user.finding
    expect(user.page.locator(".cas-cards figure")).to_have_count(count)
    rows = saved_rows(user, "images")
    assert [(x["label"], x["predicted"]) for x in rows] == [(true, predicted)] * count

    def labels():
        rows = label_table(read_study(served, study.name), model, "camera")
        return dict(zip(rows["path"], rows["class"], strict=True))

    user.choose("domain", "camera").follow("Measure it").press("Label 30 images")
    picture, given = user.page.locator(".cas-asked > img"), {}
    for key, name in ((None, "__init__"), ("2", model.classes[1]), ("0", "unknown")):
        given[path := picture.get_attribute("alt")] = name
        user.page.keyboard.press(key) if key else user.press(name)
        expect(picture).not_to_have_attribute("alt", path)
        user.settle()
    assert labels() == given
    user.page.keyboard.press("u")
    expect(picture).to_have_attribute("alt", path)

    user.page.get_by_text("Labels from a file").click()
    upload(user, f"path,class\n{path},猫\n3/0/0.png,yeti\n")
    assert "my *labels*.csv, line 3" in user.page.locator(".cas-warning").inner_text()
    assert len(labels()) == 2
    upload(user, f"Path;Class\n{path};=1+1\n")
    assert labels() == given | {path: "=1+1"}
    assert not [url for url in user.requests if url.endswith(("/x", "/b"))]
