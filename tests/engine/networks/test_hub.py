"""Downloads from a stand-in for the hub, on loopback, which may refuse or fail."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from cas_core.data.saved_models import CONFIG, PREPROCESSOR, PROCESSOR, from_hub
from cas_core.errors import CasError

ABSENT = (404, "EntryNotFound")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A status and an error code for each file's name. A status of 200 serves the file."""
    files, body = {CONFIG: (200, "")}, json.dumps({"model_type": "vit"}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            status, code = files.get(self.path.rpartition("/")[2], ABSENT)
            self.send_response(status)
            headers = {"X-Repo-Commit": "1" * 40, "ETag": "a", "Content-Length": len(body)}
            for header in (headers | {"X-Error-Code": code}).items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's retries
        yield files
        server.shutdown()


@pytest.mark.parametrize("status", [429, 503])
def test_a_hub_that_fails_does_not_mean_that_there_is_no_processor(hub, status):
    hub[PREPROCESSOR] = status, ""
    with pytest.raises(CasError, match=rf"busy or down \({status}\)"):
        from_hub("owner/name", weights=False)


def test_offline_only_what_the_hub_once_denied_is_absent(hub, monkeypatch):
    hub[PROCESSOR] = 200, ""
    assert (from_hub("owner/name", weights=False) / PROCESSOR).is_file()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert (from_hub("owner/name", weights=False) / PROCESSOR).is_file()
    with pytest.raises(CasError, match="cannot be reached"):
        from_hub("owner/name")


@pytest.mark.parametrize(
    ("answer", "advice"),
    [((401, "RepoNotFound"), "Check the name"), ((403, "GatedRepo"), "Accept its terms")],
)
def test_a_mistyped_or_gated_name_says_what_to_do(hub, answer, advice):
    hub[CONFIG] = answer
    with pytest.raises(CasError, match=advice):
        from_hub("owner/name")
