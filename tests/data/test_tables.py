import csv
import io
import random
import shutil
import unicodedata

import pytest

from cas_core.data import sheets
from cas_core.data.scan import scan
from cas_core.data.tables import read_table
from cas_core.errors import CasError
from cas_core.settings.measurements import DataOptions
from tests.support.datasets import DictMemory, content_of, rearrange

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


def number(row):
    return ["dog", "train", "alarm clock"].index(row["label"])


def write_lists(
    folder, rows, name="{domain}_{split}.txt", line=lambda r: f"{r['path']} {number(r)}"
):
    for row in rows:
        file = folder / name.format(**row)
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a", encoding="utf-8") as lines:
            print(line(row), file=lines)
    return folder


def write_manifest(file, rows):
    lines = [f"{row['path']},{row['domain']},{row['label']}\n" for row in rows]
    file.write_text("path,domain,class\n" + "".join(lines), encoding="utf-8")
    return file


def respell(draw, root):
    """One of the ways in which people write paths."""
    start = draw.choice(["", "./", "/home/else/data/", "C:/My Data/", f"{root}/"])
    slash = draw.choice("/\\")
    case = draw.choice([str, str, str.upper])
    return lambda path: (start + case(path)).replace("/", slash)


@pytest.fixture
def rows(plain, top):
    return rearrange(plain, top / "set", "{domain}/{label}/my {id}.png")


@pytest.mark.parametrize("seed", range(6))
def test_lists_as_people_save_them_give_the_same_catalog(plain, top, rows, seed):
    draw = random.Random(seed)
    draw.shuffle(rows)
    path, first, gap = (
        respell(draw, top / "set"),
        draw.choice([0, 1]),
        draw.choice([" ", "\t", "  "]),
    )
    quote, tail = draw.choice(["", '"']), draw.choice(["", " ", "\n"])

    def line(row):
        return f"{quote}{path(row['path'])}{quote}{gap}{number(row) + first}{tail}"

    folder = top / draw.choice(["set", "set/splits", "set-lists"])
    name = draw.choice(["{domain}_{split}_kfold.txt", "{split}.txt", "{domain}/{split}.TXT"])
    name = name.replace("{domain}/", "lists/{domain}/") if folder.name == "set" else name
    write_lists(folder, rows, name, line)
    write_lists(folder, rows, name.replace("{split}", "test"), line)
    for file in folder.rglob("*.[tT][xX][tT]"):
        lines = file.read_text("utf-8")
        file.write_text(lines, draw.choice(ENCODINGS), newline=draw.choice(["\n", "\r\n", "\r"]))
    scanned = scan(folder)
    assert content_of(scanned) == content_of(plain)
    assert (scanned.root, scanned.catalog.problems) == (top / "set", ())


@pytest.mark.parametrize("seed", range(6))
def test_manifests_as_spreadsheets_save_them_give_the_same_catalog(plain, top, seed):
    draw = random.Random(seed)
    rows = rearrange(plain, top / "files", "a, b; {id}.png")
    draw.shuffle(rows)
    headings = {
        "path": draw.choice(["path", "File Name", "image_path"]),
        "domain": draw.choice(["domain", " Domain "]),
        "label": draw.choice(["class", "LABEL"]),
        "id": "notes",
    } | draw.choice([{}, {"split": "Split"}])
    columns = draw.sample(list(headings), len(headings))
    path, encoding = respell(draw, top / "files"), draw.choice(ENCODINGS)
    accents = "NFC" if encoding == "cp1252" else draw.choice(["NFC", "NFD"])
    content = io.StringIO()
    writer = csv.writer(
        content,
        delimiter=draw.choice(",;\t"),
        quoting=draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        lineterminator=draw.choice(["\n", "\r\n"]),
    )
    writer.writerows(draw.choice([[], [["Our images, by class"], []], [["sep=;"]]]))
    writer.writerow(headings[column] for column in columns)
    for row in rows:
        row |= {"path": path(row["path"]), "split": draw.choice([str, str.title])(row["split"])}
        case = draw.choice([str, str.title]) if row["domain"] == "café" else str
        row["label"] = case(row["label"]) + draw.choice(["", " "])
        writer.writerow(row[column] for column in columns)
        writer.writerows([[""] * len(columns)] * (draw.random() < 0.1))
    file = top / "index.csv"
    file.write_bytes(unicodedata.normalize(accents, content.getvalue()).encode(encoding))
    scanned = scan(draw.choice([file, top]))
    assert content_of(scanned) == content_of(plain)
    assert scanned.catalog.problems == ()


@pytest.mark.parametrize("seed", range(2))
def test_damaged_tables_are_read_or_refused_but_never_crash(top, rows, seed):
    draw, memory = random.Random(seed), DictMemory()
    file = write_manifest(top / "m.csv", rows)
    if seed % 2:
        file = write_lists(top, rows, "all.txt") / "all.txt"
    whole = file.read_bytes()
    for _ in range(6):
        content = bytearray(whole[: draw.randrange(len(whole))])
        for _ in range(3):
            at = draw.randrange(len(content) + 1)
            content[at:at] = draw.choice([b'"', b"\0", b"\n", b",", b"\xff", b"../", b"/", b" "])
        file.write_bytes(content)
        try:
            scanned = scan(file, memory=memory)
        except CasError as error:
            assert "\n" not in str(error)
        else:
            assert set(scanned.catalog.images["id"]) <= {row["id"] for row in rows}


@pytest.mark.parametrize(
    ("template", "name", "written"),
    [
        ("{domain}/{label}/{id}.png", "{domain}/{split}.txt", "{label}/{id}.png"),
        ("{domain}/{label}/{id}.png", "{domain}_{split}.txt", "{label}/{id}.png"),
        ("{domain}/{label}/{id}.png", "txt/{split}.txt", "../{path}"),
        ("images/{label}/{id}.png", "{domain}_{split}.txt", "{path}"),
    ],
)
def test_the_domain_comes_from_the_path_or_the_lists_name(plain, top, template, name, written):
    rows = rearrange(plain, top, template)
    write_lists(top, rows, name, lambda row: f"{written.format(**row)} {number(row)}")
    assert content_of(scan(top)) == content_of(plain)


@pytest.mark.parametrize(
    ("template", "style"),
    [("{domain}/{id}.png", "{}"), ("all/{id}.png", "{:.1f}"), ("all/{id}.png", "{:.18e}")],
)
def test_without_class_folders_the_numbers_are_the_classes(plain, top, template, style):
    rows = rearrange(plain, top, template)
    write_lists(top, rows, line=lambda row: f"{row['path']} {style.format(number(row))}")
    catalog = scan(top).catalog
    assert (catalog.domains, catalog.classes) == (plain.catalog.domains, ("0", "1", "2"))


def test_folders_that_differ_between_domains_do_not_name_classes(plain, top):
    rows = rearrange(plain, top, "{domain}/{label} in {domain}/{id}.png")
    assert scan(write_lists(top, rows)).catalog.classes == ("0", "1", "2")


def test_a_class_that_is_never_trained_on_is_named(top, rows):
    for row in rows[:5]:
        row["split"] = "val"
    notes = scan(write_lists(top, rows)).catalog.notes
    assert "Real World: no training images of 'alarm clock'." in notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_in_any_script_are_read_as_written(top, encoding):
    lines = [f"art/{'猫' if n == 1 else 'dog'}/{n * 7**20:x}.jpg 3" for n in range(40)]
    (top / "l.txt").write_text("\n".join(lines), encoding)
    assert [f"{path} 3" for path in read_table(top / "l.txt", {}).paths] == lines


def test_a_label_outranks_its_folder(top, rows):
    rows[0]["label"] = "dog"
    catalog = scan(write_lists(top / "set", rows)).catalog
    assert catalog.images.set_index("path").loc[rows[0]["path"], "label"] == "dog"
    assert rows[0]["path"] in catalog.notes[0]


def test_bad_rows_are_listed_with_their_lines(top, rows):
    rows[0]["path"] = "café/dog/gone.png"
    rows[1]["label"] = "#N/A"
    rows[2]["label"] = "dog,cat"
    catalog = scan(write_manifest(top / "m.csv", rows)).catalog
    assert len(catalog.images) == 27
    assert {problem.path: problem.reason for problem in catalog.problems} == {
        "café/dog/gone.png": "The file is missing.",
        "m.csv, line 3": "The row has no class.",
        "m.csv, line 4": "The row has more cells than the header.",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Some\nwords\n", "neither a header"),
        ("", "m.csv is empty"),
        ("path,domain,class\n", "lists no images"),
        ("path,class,Class\n", "two columns named 'class'"),
        ("path,class,split\nx.png,a,trian\n", "line 2: the split 'trian'"),
        ('path,class\nx.png,"a\ny.png,b\n', "line 2: a quote is never closed"),
        ("path,class\nx.png,a\n", "such as 'x.png'.*--images"),
        ("x.png 1\n" * 20, "too large"),
    ],
)
def test_an_unusable_table_is_named(top, monkeypatch, content, message):
    monkeypatch.setattr(sheets, "MAX_TABLE_BYTES", 100)
    (top / "m.csv").write_text(content)
    with pytest.raises(CasError, match=message):
        scan(top / "m.csv")


def test_images_settles_which_folder_is_meant(top, rows):
    lists = write_lists(top / "lists", rows)
    shutil.copytree(top / "set", top / "backup")
    with pytest.raises(CasError, match=r"could lie in .*backup.*--images"):
        scan(lists)
    assert scan(lists, DataOptions(images=str(top / "backup"))).root == top / "backup"
    assert scan(lists.rename(top / "set-lists")).root == top / "set"


def test_layout_settles_which_files_are_meant(top, rows):
    write_manifest(top / "set/m.csv", rows[::2])
    with pytest.raises(CasError, match=r"only 15.*--layout manifest.*--layout folders"):
        scan(top / "set")
    write_lists(top / "set", rows)
    with pytest.raises(CasError, match="--layout lists or --layout manifest"):
        scan(top / "set")
    partial = scan(top / "set", DataOptions(layout="manifest")).catalog
    assert partial.notes[0] == "15 images are not listed, and left out."
    assert len(scan(top / "set", DataOptions(layout="folders")).catalog.images) == 30


def test_two_versions_of_the_lists_are_not_mixed(top, rows):
    write_lists(top / "set/splits", rows)
    write_lists(top / "set/splits_mini", rows[::2])
    with pytest.raises(CasError, match="list the same images"):
        scan(top / "set")
    assert len(scan(top / "set/splits_mini").catalog.images) == 15


@pytest.mark.acceptance
def test_the_official_lists_of_pacs(pacs):
    if not (lists := pacs.with_name(f"{pacs.name}-lists")).is_dir():
        pytest.skip("PACS's lists do not lie beside it")
    catalog = scan(lists).catalog
    lines = [line for file in lists.glob("*crossval*") for line in file.read_text().splitlines()]
    validation = catalog.images.loc[catalog.images["split"] == "val", "path"]
    assert set(validation) == {line.split()[0] for line in lines}
    assert catalog.classes == tuple(sorted(folder.name for folder in (pacs / "photo").iterdir()))
