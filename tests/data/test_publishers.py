"""Tables as publishers ship them: each is read right, or the question names what is open."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cas_core.data.files import locate
from cas_core.data.scan import scan, scan_new_domain
from cas_core.data.sheets import read_columns
from cas_core.errors import CasError
from cas_core.settings.measurements import DataOptions
from tests.support.datasets import content_of, rearrange, write_parquet

CLASSES = ["alarm clock", "dog", "train"]
DOMAINS = ["Real World", "café"]


def write(file, records, **dialect):
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".jsonl":
        file.write_text("".join(json.dumps(record) + "\n" for record in records))
    elif file.suffix == ".json":
        file.write_text(json.dumps(records, indent=1))
    elif file.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), file)
    else:
        with file.open("w", encoding="utf-8", newline="") as opened:
            writer = csv.DictWriter(opened, list(records[0]), **dialect)
            writer.writeheader()
            writer.writerows(records)
    return file


def read(location, layout=None, **columns):
    columns = {role.strip("_"): name for role, name in columns.items()}
    return scan(location, DataOptions(columns=columns, layout=layout))


def numbered(plain, **names):
    """What a scan must find where these columns hold each name's place in a list."""
    images = plain.catalog.images
    numbers = {c: images[c].map(lambda name, c=c: str(names[c].index(name))) for c in names}
    return images.assign(**numbers).drop(columns="path").to_dict("list")


def name(row):
    return row["path"].rpartition("/")[2]


@pytest.fixture
def flat(plain, top):
    return rearrange(plain, top, "images/{id}.png")


def test_camelyon_builds_its_paths_and_numbers_its_splits(plain, top):
    stem = "patient_004_node_1"
    rows = rearrange(plain, top, f"patches/{stem}/patch_{stem}_x_{{id}}_y_7.png")
    records = [
        {"": n, "patient": 4, "node": 1, "x_coord": row["id"], "y_coord": 7}
        | {"tumor": CLASSES.index(row["label"]), "slide": n % 4}
        | {"center": DOMAINS.index(row["domain"]), "split": int(row["split"] == "val")}
        for n, row in enumerate(rows)
    ]
    write(top / "metadata.csv", records)
    (top / "RELEASE_v1.0.txt").write_text("The first release.")
    scanned = scan(top)
    assert content_of(scanned) == numbered(plain, label=CLASSES, domain=DOMAINS)
    assert scanned.catalog.problems == ()
    assert "The splits 0, 1 and 2 were read as train, val and test." in scanned.catalog.notes


def test_fmow_names_its_images_by_row_and_sets_some_aside(plain, top):
    rows = rearrange(plain, top, "images/{id}.png")
    for n, row in enumerate(rows, 1):
        (top / row["path"]).rename(top / f"images/rgb_img_{n}.png")
    records = [
        {"split": row["split"], "img_filename": f"x_{n}.jpg", "category": row["label"]}
        | {"country_code": row["domain"], "timestamp": f"2015-{n}"}
        for n, row in enumerate([rows[0] | {"split": "seq"}, *rows])
    ]
    write(top / "rgb_metadata.csv", records)
    with pytest.raises(CasError, match="column 'country_code'"):
        scan(top)
    scanned = read(top, domain="country code")
    assert content_of(scanned) == content_of(plain)
    assert [p.reason for p in scanned.catalog.problems] == ["The publisher puts it in no split."]


def test_iwildcam_keeps_every_image_in_a_folder_named_train(plain, top):
    rows = rearrange(plain, top, "train/{id}.png")
    records = [
        {"split": row["split"].replace("val", "id_val"), "category_id": 99, "filename": name(row)}
        | {"location_remapped": DOMAINS.index(row["domain"]), "y": CLASSES.index(row["label"])}
        for row in rows
    ]
    write(top / "metadata.csv", records)
    assert content_of(scan(top)) == numbered(plain, label=CLASSES, domain=DOMAINS)


def test_kaggle_gives_ids_and_test_images_without_labels(plain, top):
    rows = rearrange(plain, top, "train_images/{id}.png")
    rearrange(plain, top, "test_images/{id}.png")
    train = [{"id_code": r["id"], "diagnosis": r["label"], "site": r["domain"]} for r in rows]
    write(top / "train.csv", train)
    write(top / "test.csv", [{"id_code": r["id"], "site": r["domain"]} for r in rows])
    write(top / "sample_submission.csv", [record | {"diagnosis": "dog"} for record in train])
    with pytest.raises(CasError, match="--column domain=site"):
        scan(top)
    scanned = read(top, domain="site")
    assert content_of(scanned) == content_of(plain)
    assert scanned.root == top / "train_images"
    assert {problem.reason for problem in scanned.catalog.problems} == {"No table lists it."}
    assert "sample_submission.csv was not read" in " ".join(scanned.catalog.notes)


@pytest.mark.parametrize("template", ["part_{split}x/{id}.png", "all/all/{label}/{id}.png"])
def test_bare_names_are_found_wherever_they_lie(plain, top, template):
    rows = rearrange(plain, top, template)
    write(top / "m.csv", [{"uid": r["id"], "dx": r["label"], "domain": r["domain"]} for r in rows])
    assert content_of(scan(top)) == content_of(plain)


@pytest.mark.parametrize("number", [int, float])
def test_a_name_that_many_folders_hold_goes_by_its_row(plain, top, number):
    rows = rearrange(plain, top, "{path}")
    records = [
        {"id": number(name(r)[:3]), "label": r["label"], "domain": r["domain"]} for r in rows
    ]
    assert content_of(scan(write(top / "m.csv", records))) == content_of(plain)


def test_roboflow_marks_the_class_in_a_column_of_its_own(plain, top):
    rows = rearrange(plain, top, "{domain}/{split}/{id}.png")
    for row in rows:
        file = top / row["domain"] / row["split"] / "_classes.csv"
        header = "" if file.exists() else f"filename, {', '.join(CLASSES)}, Unlabeled\n"
        marks = ", ".join(str(int(label == row["label"])) for label in CLASSES)
        with file.open("a") as opened:
            opened.write(f"{header}{name(row)}, {marks}, 0\n")
    with (top / "café/train/_classes.csv").open("a") as opened:
        opened.write("both.png, 1, 1, 0, 0\nnone.png, 0, 0, 0, 1\n")
    scanned = scan(top)
    assert content_of(scanned) == content_of(plain)
    reasons = [problem.reason[:20] for problem in scanned.catalog.problems]
    assert reasons == ["It has several class", "The row has no class"]


def listed(name):
    return [name]


@pytest.mark.parametrize(
    ("suffix", "label"),
    [("csv", None), ("csv", listed), ("jsonl", listed), ("parquet", listed), ("json", str)],
)
def test_imagefolder_with_metadata_in_each_split(plain, top, suffix, label):
    rows = rearrange(plain, top, "{split}/{label}/{id}.png")
    for split in ("train", "val"):
        records = [
            {"file_name": r["path"].partition("/")[2], "domain": r["domain"], "text": f"A {n}"}
            | ({"label": label(r["label"])} if label else {})
            for n, r in enumerate(rows)
            if r["split"] == split
        ]
        write(top / split / f"metadata.{suffix}", records)
    assert content_of(scan(top)) == content_of(plain)


def test_tables_that_say_nothing_of_the_images_leave_the_folders_alone(plain, top):
    rows = rearrange(plain, top, "{path}")
    write(top / "metadata.jsonl", [{"file_name": r["path"], "text": r["id"]} for r in rows])
    write(top / "classes.csv", [{"id": n, "label": label} for n, label in enumerate(CLASSES)])
    (top / "info.json").write_text('{"version": 1}')
    assert scan(top).catalog.key == plain.catalog.key
    with pytest.raises(CasError, match="Unknown column 'site'"):
        read(top, domain="site")
    with pytest.raises(CasError, match="none is read"):
        read(top, "folders", domain="site")


@pytest.mark.parametrize("labelled", [True, False])
def test_folders_give_no_domain_while_a_column_could(plain, top, labelled):
    rows = rearrange(plain, top, "batch {split}/{label}/{id}.png")
    records = [
        {"path": r["path"], "width": 8 + n % 2, "camera": n % 3, "hospital": r["domain"]}
        | ({"label": r["label"], "class_id": CLASSES.index(r["label"])} if labelled else {})
        for n, r in enumerate(rows)
    ]
    write(top / "all.csv", records)
    with pytest.raises(CasError, match=r"columns 'camera', 'hospital'\. .*domain=none if .*'batch"):
        scan(top)
    assert content_of(read(top, domain="Hospital")) == content_of(plain)
    assert read(top, domain="none").catalog.domains == ("batch train", "batch val")


def test_a_column_that_agrees_with_the_folders_raises_no_question(plain, top):
    rows = rearrange(plain, top, "{path}")
    records = [{"path": r["path"], "label": r["label"], "site": r["domain"][0]} for r in rows]
    assert content_of(scan(write(top / "m.csv", records))) == content_of(plain)


def test_parquet_asks_too_before_it_takes_the_domain_from_a_name(plain, top):
    rows = [row | {"site": row["domain"]} for row in plain.catalog.images.to_dict("records")]
    for n in range(2):
        write_parquet(top / f"part{n}.parquet", plain.root, rows[n::2], (), ["label", "site"])
    with pytest.raises(CasError, match="--column domain=site"):
        scan(top)
    assert content_of(read(top, domain="site")) == content_of(plain)


@pytest.mark.parametrize("label", [str, CLASSES.index])
def test_folders_that_follow_the_labels_are_no_domains(plain, top, label):
    rows = rearrange(plain, top, "{label}/{domain}/{id}.png")
    file = write(top / "m.csv", [{"path": r["path"], "label": label(r["label"])} for r in rows])
    with pytest.raises(CasError, match=r"follow the folders 'alarm clock'.*'café'.*class/domain"):
        scan(file)
    assert content_of(read(file, "class/domain")) == content_of(plain)


@pytest.mark.parametrize(
    ("gap", "template"),
    [(" ", "{path}"), ("\t", "{path}"), (",", "{label}/{domain}/{id}.png"), ("; ", "{id}.png")],
)
def test_a_third_column_is_never_part_of_the_label(plain, top, gap, template):
    lines = [
        gap.join([r["path"], str(CLASSES.index(r["label"])), str(DOMAINS.index(r["domain"]))])
        for r in rearrange(plain, top, template)
    ]
    (top / "all.txt").write_text("\n".join(lines), encoding="utf-8")
    if template == "{path}":
        assert content_of(scan(top)) == content_of(plain)
    else:
        with pytest.raises(CasError, match=r"no header.*--column class=2.*--column domain=3"):
            scan(top)
    right = numbered(plain, label=CLASSES, domain=DOMAINS) if template == "{id}.png" else None
    assert content_of(read(top, domain="3")) == (right or content_of(plain))


def test_a_label_with_a_space_stays_whole(plain, top):
    rows = rearrange(plain, top, "{domain}/{id}.png")
    file = top / "all.txt"
    file.write_text("".join(f"{r['path']} {r['label']}\n" for r in rows), encoding="utf-8")
    assert content_of(scan(file)) == content_of(plain)
    lines = [f"{r['path']} {r['label']} {DOMAINS.index(r['domain'])}\n" for r in rows]
    file.write_text("".join(lines), encoding="utf-8")
    assert content_of(read(file, class_="2")) == content_of(plain)
    lines = [f"{r['path']} class {CLASSES.index(r['label'])}\n" for r in rows]
    file.write_text("".join(lines), encoding="utf-8")
    assert scan(file).catalog.classes == ("class 0", "class 1", "class 2")


def test_columns_of_any_name_are_asked_for_and_then_read(plain, top, flat):
    records = [
        {"Bild": r["id"], "Art": r["label"], "Ort": r["domain"], "Teil": r["split"]} for r in flat
    ]
    file = write(top / "m.csv", records, delimiter=";")
    with pytest.raises(CasError, match=r"the class\. It could be the columns 'Art', 'Ort'"):
        read(file, path="Bild")
    scanned = read(file, path="images/{Bild}.png", label="art", domain="3")
    assert content_of(scanned) == content_of(plain)
    assert "the split from 'Teil'" in scanned.catalog.layout
    with pytest.raises(CasError, match="Did you mean 'Ort'"):
        read(file, path="Bild", domain="Orte")


@pytest.mark.parametrize(
    ("heading", "train", "val", "message"),
    [
        ("split", "0", "1", None),
        ("is_valid", "False", "True", None),
        ("data set", "Training", "ID Val", None),
        ("split", "1", "0", "may stand for train"),
        ("split", "3", "4", "the split '.' is not.*split=none"),
    ],
)
def test_splits_by_number_or_flag(plain, top, flat, heading, train, val, message):
    given = {"train": train, "val": val}
    records = [
        {"path": r["path"], "label": r["label"], "domain": r["domain"]}
        | {heading: given["val" if n % 5 == 0 else "train"]}
        for n, r in enumerate(flat)
    ]
    file = write(top / "m.csv", records)
    if message:
        with pytest.raises(CasError, match=message):
            scan(file)
        assert content_of(read(file, split="none")) == content_of(plain)
    else:
        validating = scan(file).catalog.images.query("split == 'val'")["id"]
        assert set(validating) == {row["id"] for row in flat[::5]}


def test_a_linked_manifest_describes_the_images_beside_the_link_or_its_target(plain, top, flat):
    records = [{"path": r["path"], "label": r["label"], "domain": r["domain"]} for r in flat]
    (top / "m.csv").symlink_to(write(top / "a/b/c/blobs/3f9a", records))
    assert content_of(scan(locate(str(top / "m.csv")))) == content_of(plain)
    (top / "a/b/c/link.csv").symlink_to(write(top / "real.csv", records))
    assert content_of(scan(locate(str(top / "a/b/c/link.csv")))) == content_of(plain)


def test_a_new_domain_takes_its_labels_from_a_table(plain, top, flat):
    records = [{"id": r["id"], "a": r["label"], "b": r["domain"]} for r in flat]
    file = write(top / "labels.csv", records)
    unasked = scan_new_domain(top, "new", CLASSES).catalog
    assert (len(unasked.images), unasked.classes) == (30, ())
    assert "labels.csv was not read" in unasked.notes[0]
    options = DataOptions(columns={"class": "a", "domain": "b"})
    for location, domain, each in ((top, "new", 10), (file, "café", 5)):
        catalog = scan_new_domain(location, domain, CLASSES, options=options).catalog
        assert catalog.counts.to_dict("index") == {domain: dict.fromkeys(CLASSES, each)}
    with pytest.raises(CasError, match="name none of the classes"):
        scan_new_domain(top, "new", ["ant", "bee"], options=options)


def test_a_few_labels_do_not_shrink_a_new_domain(plain, top, flat):
    write(top / "labels.csv", [{"path": r["path"], "class": r["label"]} for r in flat[:4]])
    assert len(scan_new_domain(top, "new", CLASSES).catalog.images) == 30


@pytest.mark.parametrize(
    "text",
    [
        "learner,mine\nx,1.5\ny,2\n",
        "Scores, v2\n\nMine;Learner;\n1.5;x;\n;;\n2;y;\n".replace("Mine", "mine"),
        '"LEARNER"\t"mine"\r\n x \t1.5\r\ny\t2',
    ],
)
def test_any_table_is_read_by_its_columns(top, text):
    (top / "t.csv").write_text(text)
    found = read_columns(top / "t.csv", "learner")
    assert found.to_dict("list") == {"learner": ["x", "y"], "mine": ["1.5", "2"]}
    with pytest.raises(CasError, match="no header with the columns 'path' and 'class'"):
        read_columns(top / "t.csv", "path", "class")


def test_a_table_s_rows_keep_their_lines_and_a_bad_one_is_refused(top):
    (top / "t.csv").write_text("Label,File name\n\ndog,a.png\n")
    found = read_columns(top / "t.csv", "path", "class")
    assert found.to_dict("index") == {3: {"path": "a.png", "class": "dog"}}
    (top / "t.csv").write_text("path,class\na.png,dog,cat\n")
    with pytest.raises(CasError, match="line 2: The row has more cells"):
        read_columns(top / "t.csv", "path", "class")
