import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from cas_core.data.reader import ImageReader
from cas_core.data.scan import locate, scan
from cas_core.errors import CasError
from cas_core.spec.learner import Preprocessing
from tests.support.datasets import DictMemory, content_of, write_parquet

COMMIT = "1" * 40


def loopback_only(host, *rest, look_up=socket.getaddrinfo):
    assert host == "127.0.0.1"
    return look_up(host, *rest)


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
def hub(plain, top, monkeypatch):
    """A stand-in for the hub, with the one data set `lab/shapes`."""
    rows = plain.catalog.images.to_dict("records")
    content = write_parquet(top / "x.parquet", plain.root, rows, ["label"]).read_bytes()
    name, digest = "data/train-00000-of-00001.parquet", hashlib.sha1(content).hexdigest()
    info = {"id": "lab/shapes", "sha": COMMIT, "siblings": [{"rfilename": name}]}
    files = [{"type": "file", "path": name, "size": len(content), "oid": digest}]
    pages = {
        "/api/datasets/lab/shapes/revision/main": json.dumps(info).encode(),
        f"/api/datasets/lab/shapes/tree/{COMMIT}": json.dumps(files).encode(),
        f"/datasets/lab/shapes/resolve/{COMMIT}/{name}": content,
    }

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = pages.get(self.path.partition("?")[0], b"")
            self.send_response(200 if body else 404)
            headers = {"X-Repo-Commit": COMMIT} if body else {"X-Error-Code": "RepoNotFound"}
            for header in (headers | {"ETag": digest, "Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(top / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield
        server.shutdown()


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
