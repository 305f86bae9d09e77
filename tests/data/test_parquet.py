import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from cas_core.data.files import locate
from cas_core.data.images import ImageReader
from cas_core.data.scan import scan
from cas_core.errors import CasError
from cas_core.settings.models import Preprocessing
from tests.support.datasets import DictMemory, content_of, write_parquet
from tests.support.hub import stand_in_hub


def pixels(scanned):
    return ImageReader(scanned.root).pixels(scanned.catalog.images["path"], Preprocessing(size=8))


@pytest.mark.parametrize(
    ("name", "numbered", "columns"),
    [
        ("data/train-00000-of-00001-ab12.parquet", ["label"], ["label", "domain"]),
        ("data/{split}-00000-of-00001.parquet", ["label", "domain"], ["label", "domain"]),
        ("all.parquet", ["split"], ["label", "domain", "split"]),
        ("{domain}/{split}-00000-of-00001.parquet", [], ["label"]),
        ("{domain}/{split}/0000.parquet", [], ["label"]),
        ("data/{domain}-00000-of-00001.parquet", [], ["label"]),
    ],
)
def test_parquet_gives_the_same_catalog_and_pixels(plain, top, name, numbered, columns):
    files = {}
    for row in plain.catalog.images.sample(frac=1, random_state=0).to_dict("records"):
        files.setdefault(top / name.format(**row), []).append(row)
    for file, rows in files.items():
        write_parquet(file, plain.root, rows, numbered, columns)
    memory = DictMemory()
    scanned = scan(top, memory=memory)
    assert content_of(scanned) == content_of(plain) == content_of(scan(top, memory=memory))
    assert np.array_equal(pixels(scanned), pixels(plain))


def test_one_domain_is_named_after_its_folder(plain, top):
    rows = plain.catalog.images.to_dict("records")
    write_parquet(top / "data/train-00000-of-00001.parquet", plain.root, rows, columns=["label"])
    assert scan(top).catalog.domains == ("down",)


def test_bad_rows_are_listed(plain, top):
    rows = plain.catalog.images.to_dict("records")
    file = write_parquet(top / "x.parquet", plain.root, rows, ["label"])
    table = pq.read_table(file)
    cells = table.to_pylist()
    cells[0]["label"], cells[1]["image"] = -1, None
    pq.write_table(pa.Table.from_pylist(cells, table.schema), file)
    assert [(problem.path, problem.reason) for problem in scan(file).catalog.problems] == [
        ("x.parquet#0000000", "The row has no class."),
        ("x.parquet#0000001", "The row holds no image bytes."),
    ]
    with pytest.raises(CasError, match="row is missing"):
        ImageReader(top).open("x.parquet#30")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": [1]}, "no column of images"),
        ({"image": [b"x"]}, "which column gives the class"),
        ({"image": [b"x"], "label": [[1, 2]]}, "has several classes"),
    ],
)
def test_an_unusable_file_is_named(top, columns, message):
    file = top / "x.parquet"
    pq.write_table(pa.table(columns), file)
    with pytest.raises(CasError, match=message):
        scan(top)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(CasError, match="cut off"):
        scan(top)


@pytest.fixture
def hub(plain, top):
    rows = plain.catalog.images.to_dict("records")
    file = write_parquet(top / "x.parquet", plain.root, rows, ["label"])
    with stand_in_hub("lab/shapes", file, top / "hub"):
        yield


def test_a_hub_data_set_gives_the_same_catalog(plain, hub, monkeypatch):
    assert content_of(scan(locate("hf://lab/shapes"))) == content_of(plain)
    with pytest.raises(CasError, match="no data set 'lab/other'"):
        locate("hf://lab/other")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    file = locate("hf://datasets/lab/shapes/data/train-00000-of-00001.parquet")
    assert content_of(scan(file)) == content_of(plain)
    with pytest.raises(CasError, match="Could not download hf://lab/other"):
        locate("hf://lab/other")


@pytest.mark.parametrize(
    ("address", "revision", "folder"),
    [
        ("lab/shapes@refs/convert/parquet", "refs/convert/parquet", None),
        ("datasets/lab/shapes@refs/convert/parquet/a/b", "refs/convert/parquet", "a/b"),
        ("lab/shapes@refs%2Fconvert%2Fparquet/a", "refs/convert/parquet", "a"),
        ("lab/shapes@~parquet/a", "refs/convert/parquet", "a"),
        ("lab/shapes@refs/pr/3/a/", "refs/pr/3", "a"),
        ("lab/shapes@v1/a", "v1", "a"),
        ("lab/shapes/a", None, "a"),
    ],
)
def test_a_revision_is_told_from_a_folder(top, monkeypatch, address, revision, folder):
    asked = []

    def download(name, revision, **_):
        asked.append((name, revision))
        return top

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    (top / "a/b").mkdir(parents=True)
    assert locate(f"hf://{address}") == top / (folder or "")
    assert asked == [("lab/shapes", revision)]
