"""What labelling tools leave behind: each is read right, or named, or asked about."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cas_core.data import sheets
from cas_core.data.scan import scan, scan_new_domain
from cas_core.data.sheets import numbers_in, read_columns
from cas_core.display.text import csv_bytes
from cas_core.errors import CasError
from cas_core.settings.measurements import DataOptions
from tests.support.datasets import content_of, rearrange
from tests.support.images import write_shapes

CLASSES = ("alarm clock", "dog", "train")


def write(file, rows, **dialect):
    with file.open("w", encoding="utf-8", newline="") as opened:
        csv.writer(opened, **dialect).writerows(rows)
    return file


def notes_of(scanned):
    return " ".join(scanned.catalog.notes)


def relabelled(plain, top, *labels):
    """A manifest whose first rows have these labels."""
    rows = rearrange(plain, top, "img/{id}.png")
    for row, label in zip(rows, labels, strict=False):
        row["label"] = label
    cells = [(row["path"], row["label"], row["domain"]) for row in rows]
    return write(top / "all.csv", [("path", "label", "domain"), *cells])


@pytest.mark.parametrize(
    "label",
    [
        *("dog|train", "dog|wasp", "dog; train", "dog,train", "['dog', 'train']", "1 2"),
        *('{"choices": ["dog", "train"]}', "-1", "-1.0", "no_label", "Unlabeled", "null", "[]"),
    ],
)
def test_several_labels_or_none_are_no_class(plain, top, label):
    catalog = scan(relabelled(plain, top, label, label)).catalog
    assert (catalog.classes, len(catalog.images), len(catalog.problems)) == (CLASSES, 28, 2)


@pytest.mark.parametrize("label", ["dog train", "dog + train", "dog/train", "dog, wasp"])
def test_what_may_be_several_labels_is_asked_about(plain, top, label):
    file = relabelled(plain, top, label)
    with pytest.raises(CasError, match=r"may each be several classes.*--class"):
        scan(file)
    assert len(scan(file, DataOptions(classes=CLASSES)).catalog.images) == 29
    class_map = write(top / "map.txt", [(label, label)])
    assert label in scan(file, DataOptions(class_map=str(class_map))).catalog.classes


def test_an_image_on_two_rows_with_two_classes_has_several(plain, top):
    file = relabelled(plain, top)
    text = file.read_text("utf-8")
    first, second = text.splitlines()[1:3]
    file.write_text(f"{text}{first.replace('alarm clock', 'dog')}\n{second}\n", "utf-8")
    for scanned in (scan(file), scan_new_domain(file, "new", CLASSES)):
        assert (len(scanned.catalog.images), len(scanned.catalog.problems)) == (29, 1)


def test_nested_records_are_no_classes(plain, top):
    with pytest.raises(CasError, match="line 2: the class is nested JSON"):
        scan(relabelled(plain, top, '[{"result": {"choices": ["dog"]}}]'))


def test_one_compound_among_many_classes_stays(top):
    classes = ["baseball", "bat", "baseball bat", "tench, Tinca tinca", *"cdefghi"]
    assert len(scan(write_shapes(top, "ab", classes, per_class=1, size=8)).catalog.classes) == 11


def test_minus_one_beside_one_is_asked_about(top):
    write_shapes(top, "ab", ["-1", "1"], per_class=1, size=8)
    with pytest.raises(CasError, match=r"only '1'.*'-1'.*--class"):
        scan(top)


def test_minus_one_in_a_list_leaves_the_classes_their_names(plain, top):
    rows = rearrange(plain, top, "{path}")
    lines = [(r["path"], CLASSES.index(r["label"]) if n else -1) for n, r in enumerate(rows)]
    catalog = scan(write(top / "all.txt", lines, delimiter=" ")).catalog
    assert (catalog.classes, len(catalog.images)) == (CLASSES, 29)


def test_a_new_domain_whose_labels_are_all_minus_one_has_none(plain, top):
    catalog = scan_new_domain(relabelled(plain, top, *["-1"] * 30), "new", CLASSES).catalog
    assert (catalog.classes, len(catalog.images)) == ((), 30)


@pytest.mark.parametrize(
    ("template", "loose"),
    [
        ("{domain}/{label}/{id}.png", "café/no_label"),
        ("{label}/{id}.png", "Unlabeled"),
        ("{split}/{label}/{id}.png", "unlabelled"),
        ("{split}/{label}/{id}.png", "test"),
    ],
)
def test_a_folder_of_untagged_images_is_no_class(plain, top, template, loose):
    rearrange(plain, top, template)
    write_shapes(top / loose, ["."], ["."], per_class=31, size=9)
    catalog = scan(top).catalog
    assert (catalog.classes, len(catalog.images), len(catalog.problems)) == (CLASSES, 30, 31)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{domain}/{label}/{id}.png", "{domain}/{label}/{id}_mask.png"),
        ("{domain}/{label}/img_{id}.png", "{domain}/{label}/Mask_{id}.png"),
        ("{domain}/{label}/{id}.png", "{domain}/{label}/{id}-lesion.png"),
        ("{domain}/{label}/{id}.png", "{domain}/{label}/{id}.bmp"),
        ("{domain}/{label}/images/{id}.png", "{domain}/{label}/masks/{id}.png"),
        ("images/{domain}/{label}/{id}.png", "Ground Truth/{domain}/{label}/{id}_seg.png"),
    ],
)
def test_masks_are_no_images(plain, top, image, mask):
    rows = rearrange(plain, top, image)
    for n, row in enumerate(rows):
        file = top / mask.format(**row)
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.tri(8, k=n % 5, dtype=np.uint8) * 255).save(file)
    scanned = scan(top)
    assert content_of(scanned) == content_of(plain)
    assert ["mask" in problem.reason for problem in scanned.catalog.problems] == [True] * 30
    assert len(scan_new_domain(top, "new", CLASSES).catalog.images) == 30
    if mask.endswith("_mask.png"):
        paths = [(x.format(**r), r["label"], r["domain"]) for r in rows for x in (image, mask)]
        file = write(top / "all.csv", [("path", "label", "domain"), *paths])
        assert content_of(scan(file)) == content_of(scan(top)) == content_of(plain)


def test_photographs_of_masks_stay(top):
    write_shapes(top, "ab", ["mask", "no_mask", "scarf"], per_class=3, size=8)
    shutil.copy(top / "b/mask/000.png", top / "a/scarf/000_mask.png")
    scanned = scan(top)
    assert len(scanned.catalog.images) == 19
    assert "'a/scarf/000_mask.png' are named like masks" in notes_of(scanned)


def coco(rows):
    return json.dumps(
        {
            "images": [{"id": n, "file_name": row["path"]} for n, row in enumerate(rows)],
            "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
        }
    )


def test_folders_are_no_classes_while_a_file_labels_the_images_otherwise(plain, top):
    rows = rearrange(plain, top, "{domain}/20{split}/{id}.png")
    (top / "traps.json").write_text(coco(rows))
    with pytest.raises(CasError, match=r"traps\.json looks like labels.*--layout folders"):
        scan(top)
    assert "traps.json" in notes_of(scan(top, DataOptions(layout="folders")))
    with pytest.raises(CasError, match="such as COCO's, is not read"):
        scan(top / "traps.json")


@pytest.mark.parametrize(
    "name", ["export.json", "out.manifest", "cvat.xml", "Book1.xlsx", "gt.npy", "t.csv", None]
)
def test_a_file_that_looks_like_labels_is_named(plain, top, name):
    rows = rearrange(plain, top, "{domain}/{label}/{id}.png")
    if name:
        (top / name).write_text(coco(rows) if name.endswith(("json", "xml", "manifest")) else "?")
    else:
        for row in rows:
            (top / row["path"]).with_suffix(".xml").write_text("<name>dog</name>")
    for scanned in (scan(top), scan_new_domain(top, "new", CLASSES)):
        assert len(scanned.catalog.images) == 30
        assert (name or ".xml' and 29 more") in notes_of(scanned)


def test_a_flat_folder_names_the_labels_that_it_could_not_read(plain, top):
    rearrange(plain, top, "{id}.png")
    (top / "labels.xlsx").write_text("?")
    with pytest.raises(CasError, match=r"labels\.xlsx.*Excel workbook.*CSV"):
        scan(top)


@pytest.mark.parametrize(
    ("name", "words"),
    [("a.XLSX", "Excel"), ("a.tar.gz", "tar archive"), ("a.nii.gz", "NIfTI"), ("a.h5", "HDF5")],
)
def test_a_format_that_is_not_read_is_named(shapes, name, words):
    file = shapes / "a/bar" / name
    file.write_text("?")
    (problem,) = scan(shapes).catalog.problems
    assert words in problem.reason
    for read in (scan, lambda file: read_columns(file, "path")):
        with pytest.raises(CasError, match=words):
            read(file)


@pytest.mark.parametrize(
    "prefixes",
    [
        ["/data/local-files/?d="],
        ["gs://bucket/set/"],
        ["C:\\Ann\\", "/home/bo/set/", "s3://bucket/"],
        [*[""] * 14, "/mnt/old/"],
    ],
)
def test_paths_match_whatever_their_prefix(plain, top, prefixes):
    rows = rearrange(plain, top, "{path}")
    cells = [
        (row["label"], row["domain"], prefixes[n % len(prefixes)] + row["path"])
        for n, row in enumerate(rows)
    ]
    write(top / "all.csv", [("choice", "domain", "image"), *cells])
    assert content_of(scan(top)) == content_of(scan(top / "all.csv")) == content_of(plain)


def test_uploads_match_less_their_tag(plain, top):
    rows = rearrange(plain, top, "img/{id}.png")
    cells = [(f"/upload/1/8a3f9c1e-{r['id']}.png", r["label"], r["domain"], 1) for r in rows]
    write(top / "all.csv", [("image", "choice", "domain", "annotator"), *cells])
    assert content_of(scan(top)) == content_of(plain)


@pytest.mark.parametrize("gone", ["café/dog/000.png", "café"])
def test_a_missing_file_never_takes_its_namesake(plain, top, gone):
    rows = rearrange(plain, top, "{path}")
    cells = [(row["path"], row["label"], row["domain"]) for row in rows]
    file = write(top / "all.csv", [("path", "label", "domain"), *cells])
    (shutil.rmtree if gone == "café" else type(top).unlink)(top / gone)
    catalog = scan(file).catalog
    assert len(catalog.images) == catalog.images["id"].nunique() == (15 if gone == "café" else 29)
    assert all(problem.path.startswith(gone) for problem in catalog.problems)


@pytest.mark.parametrize("columns", [{}, {"split": "1", "path": "3", "class": "4"}])
def test_columns_without_a_header_go_by_content_or_number(plain, top, columns):
    rows = rearrange(plain, top, "{path}")
    words = ["VALIDATION", *["TRAINING"] * 4]
    cells = [(words[n % 5], "", f"gs://b/{r['path']}", r["label"]) for n, r in enumerate(rows)]
    images = scan(write(top / "all.csv", cells), DataOptions(columns=columns)).catalog.images
    assert images[["id", "domain", "label"]].equals(plain.catalog.images[["id", "domain", "label"]])
    assert list(images["split"] == "val") == [n % 5 == 0 for n in range(30)]


@pytest.mark.parametrize(("gap", "name"), [(",", "{id}"), (" ", "{id}.png"), ("\t", "{id}")])
def test_any_column_can_be_given_by_number(plain, top, gap, name):
    rows = rearrange(plain, top, "img/{id}.png")
    cells = [(row["label"], name.format(**row), row["domain"]) for row in rows]
    file = write(top / "all.txt", cells, delimiter=gap)
    columns = {"class": "1", "path": "2", "domain": "3"}
    assert content_of(scan(file, DataOptions(columns=columns))) == content_of(plain)
    with pytest.raises(CasError, match="no column 4"):
        scan(file, DataOptions(columns=columns | {"domain": "4"}))


@pytest.mark.parametrize(
    ("name", "row"),
    [("a.csv", "a.png,x"), ("a.txt", "a.png 1"), ("a.jsonl", '{"path": "a.png", "class": 1}')],
)
def test_a_table_past_the_row_limit_is_refused_for_that(top, monkeypatch, name, row):
    monkeypatch.setattr(sheets, "MAX_IMAGES", 99)
    header = "path,class\n" if name == "a.csv" else ""
    (top / name).write_text(header + f"{row}\n" * 100)
    with pytest.raises(CasError, match="too many rows"):
        scan(top / name)


def test_a_flag_that_cannot_apply_is_refused_or_named(plain, top):
    with pytest.raises(CasError, match="--images says where"):
        scan(plain.root, DataOptions(images=str(top)))
    with pytest.raises(CasError, match="--layout folders does not fit"):
        scan(relabelled(plain, top), DataOptions(layout="folders"))
    assert "0,9 changes none" in notes_of(scan(plain.root, DataOptions(window="0,9")))


def test_our_own_csv_is_read_back(top):
    table = pd.DataFrame({"path": ["-1.png", "@a.png", "'b.png"], "class": ["+", "=x", "-1"]})
    (top / "t.csv").write_bytes(csv_bytes(table))
    assert read_columns(top / "t.csv", "path", "class").to_dict("list") == table.to_dict("list")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "−2e-1", "12%", "n/a"], [1234.5, -0.2, 0.12, np.nan]),
        (["1.234,5", "0,500", "1\u202f234,5", ""], [1234.5, 0.5, 1234.5, np.nan]),
        (["1.500", "１２"], [1.5, 12]),
    ],
)
def test_numbers_as_spreadsheets_write_them(cells, numbers):
    found = numbers_in(pd.DataFrame({"x": cells, "words": "a, b"}, dtype=str), "t.csv")
    assert list(found) == ["x"]
    np.testing.assert_allclose(found["x"], numbers)
