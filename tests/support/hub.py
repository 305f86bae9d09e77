"""A stand-in for the Hugging Face hub, on loopback."""

import hashlib
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from cas_core.settings.requests import PACS_ON_THE_HUB

COMMIT = PACS_ON_THE_HUB.partition("@")[2]


def loopback_only(host, *rest, look_up=socket.getaddrinfo):
    assert host == "127.0.0.1"
    return look_up(host, *rest)


@contextmanager
def stand_in_hub(repository, parquet, cache):
    """This process's hub holds one data set, which is one parquet file."""
    content = parquet.read_bytes()
    name, digest = "data/train-00000-of-00001.parquet", hashlib.sha1(content).hexdigest()
    info = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": name}]}
    files = [{"type": "file", "path": name, "size": len(content), "oid": digest}]
    pages = {
        f"/api/datasets/{repository}/revision/main": json.dumps(info).encode(),
        f"/api/datasets/{repository}/revision/{COMMIT}": json.dumps(info).encode(),
        f"/api/datasets/{repository}/tree/{COMMIT}": json.dumps(files).encode(),
        f"/datasets/{repository}/resolve/{COMMIT}/{name}": content,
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

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        try:
            yield
        finally:
            server.shutdown()
