import os
import shutil

import pytest

from cas_core.data.catalog import MAX_DEPTH
from cas_core.data.scan import scan
from cas_core.errors import CasError
from cas_core.settings.measurements import DataOptions
from tests.support.datasets import content_of, rearrange
from tests.support.images import write_shapes


@pytest.mark.parametrize(
    ("template", "layout"),
    [
        ("{domain}/{label}/{id}.PNG", None),
        ("PACS/kfold/{domain}/{label}/{id}.png", None),
        ("{domain}/images/{label}/{id}.png", None),
        ("{domain}/{domain} v2/{label}/images/{id}.png", None),
        ("set/{domain}/{split}/{label}/{id}.png", None),
        ("{split}/images/{domain}/{label}/{id}.png", None),
        ("{domain}/{label}/{split}/{id}.png", None),
        ("wrap/{label}/{domain}/{id}.png", "class/domain"),
        ("{domain}/{id}/{label}/x.png", "Domain/*/Class/image"),
        ("{label}/{split}/{domain}/{id}.png", "class\\split\\domain"),
    ],
)
def test_every_arrangement_gives_the_same_catalog(plain, top, template, layout):
    rearrange(plain, top, template)
    scanned = scan(top, DataOptions(layout=layout))
    assert content_of(scanned) == content_of(plain)
    assert scanned.catalog.fingerprints == plain.catalog.fingerprints


def test_given_splits_are_kept_and_full_adds_nothing(top):
    for seed, (split, count) in enumerate([("train", 2), ("crossval", 3), ("Test", 1)]):
        for domain in "ab":
            write_shapes(top / domain, [split], per_class=count, size=8, seed=seed)
    shutil.copytree(top / "a/train", top / "a/full")
    images = scan(top).catalog.images
    folders = images["path"].str.split("/").str[1]
    assert images.groupby([folders, "split"]).size().to_dict() == {
        ("train", "train"): 12,
        ("crossval", "val"): 18,
        ("Test", "test"): 6,
    }


def test_clutter_changes_nothing(plain, top):
    rearrange(plain, top, "set/{domain}/{label}/{id}.png")
    image = next(top.rglob("*.png")).read_bytes()
    for path in ("__MACOSX/set/x/y/1.png", "set/café/dog/._1.png", "set/.git/x/1.png", "cover.png"):
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_bytes(image)
    (top / "set/café/dog/Thumbs.db").write_bytes(b"\0")
    (top / "README.txt").write_text("About\ncover.png shows the classes\n")
    (top / "imagelist.txt").write_text("set/café/dog/1.png\nset/café/dog/2.png\n")
    (top / "ImageInfo.csv").write_text("Name,URL\n1.png,http://localhost/1.png\n")
    (top / "set/café/dog/loop").symlink_to(top / "set")
    scanned = scan(top)
    assert content_of(scanned) == content_of(plain)
    assert [problem.path for problem in scanned.catalog.problems] == ["cover.png"]


def test_linked_domains_are_read(plain, top):
    for domain in plain.catalog.domains:
        (top / domain).symlink_to(plain.root / domain)
    assert scan(top).catalog.key == plain.catalog.key


def test_a_subfolder_belongs_to_its_class(shapes):
    before = content_of(scan(shapes))
    (shapes / "a/bar/more").mkdir()
    (shapes / "a/bar/000.png").rename(shapes / "a/bar/more/000.png")
    assert content_of(scan(shapes)) == before


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{id}.png", "only one class"),
        ("{domain}/dog/{id}.png", "two classes are needed, but the data has only 'dog'"),
        ("{domain}/x{split}/{label}/{id}.png", r"3 levels.*--layout domain/\*/class"),
        ("x/" * MAX_DEPTH + "{domain}/{label}/{id}.png", "too deep"),
        ("{domain}/{label}/{id}.doc", "holds no images"),
    ],
)
def test_an_unusable_arrangement_is_named(plain, top, template, message):
    rearrange(plain, top, template)
    with pytest.raises(CasError, match=message):
        scan(top)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("folder", "Did you mean 'folders'"),
        ("domain/clas", "Did you mean 'class'"),
        ("domain/*", "once each"),
        ("domain/*/*/class", "lies as deep"),
        ("lists", "does not fit"),
    ],
)
def test_a_wrong_layout_is_named(plain, layout, message):
    with pytest.raises(CasError, match=message):
        scan(plain.root, DataOptions(layout=layout))


def test_unusable_files_are_skipped_and_listed(shapes):
    folder = shapes / "a/bar"
    (folder / "cut.png").write_bytes((folder / "000.png").read_bytes()[:120])
    (folder / "empty.jpg").touch()
    (folder / "gone.png").symlink_to("nowhere.png")
    os.mkfifo(folder / "pipe.png")
    catalog = scan(shapes).catalog
    assert len(catalog.images) == 60
    assert [(problem.path, problem.reason[:22]) for problem in catalog.problems] == [
        ("a/bar/cut.png", "The image is cut off o"),
        ("a/bar/empty.jpg", "This is not an image i"),
        ("a/bar/gone.png", "The file is missing."),
        ("a/bar/pipe.png", "This is not a file."),
    ]


@pytest.mark.parametrize(
    ("template", "domain", "table"),
    [
        ("{label}/{id}.png", "down", False),
        ("{split}/{label}/{id}.png", "down", False),
        ("photo/images/{label}/{id}.png", "photo", False),
        ("{label}/images/{id}.png", "down", False),
        ("{label}/{id}.png", "down", True),
        ("images/{id}.png", "down", True),
    ],
)
def test_one_domain_is_named_after_its_folder(plain, top, template, domain, table):
    rows = rearrange(plain, top, template)
    if table:
        lines = [f"{row['path']},{row['label']}\n" for row in rows]
        (top / "labels.csv").write_text("".join(["path,label\n", *lines]))
    catalog = scan(top).catalog
    assert catalog.counts.to_dict("index") == {domain: dict.fromkeys(plain.catalog.classes, 10)}
    assert (catalog.images["split"] == "val").sum() == 6
