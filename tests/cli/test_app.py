"""`cas app`: who can reach it, and what they may do."""

import os
import socket
import subprocess
from http.client import HTTPConnection

import psutil
import pytest

from cas_core.errors import CasError
from tests.support.measured import CAS
from tests.support.runs import eventually

# Would open the server to all, if `cas app` let it.
CARELESS = '[server]\nallowedHosts = ["*"]\nenableCORS = false\nshowEmailPrompt = true\n'
# Notes, and prevents, any attempt of the server's to reach another machine.
WATCH = """
import sys
def watch(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", "localhost", None):
        open({path!r}, "a").write(str(arguments[0]))
        raise OSError("refused")
    if event == "socket.connect" and arguments[1][0] != "127.0.0.1":
        open({path!r}, "a").write(str(arguments[1]))
        raise OSError("refused")
sys.addaudithook(watch)
"""


@pytest.fixture
def launch(cas, monkeypatch):
    """What would be started. Nothing listens."""
    started = []
    monkeypatch.setattr(
        os, "execve", lambda _, words, environment: started.extend([words, environment])
    )
    monkeypatch.setattr("cas_core.cli.app._free_port", lambda host, port: port or 8501)
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    return lambda *flags: (cas("app", *flags).err, *started[-2:])


@pytest.mark.parametrize(
    ("flags", "read_only"),
    [
        ((), "0"),
        (("--host", "localhost"), "0"),
        (("--host", "::1"), "0"),
        (("--read-only",), "1"),
        (("--host", "0.0.0.0"), "1"),
        (("--host", "node.example"), "1"),
        (("--allow-host", "proxy.example"), "1"),
        (("--host", "0.0.0.0", "--allow-changes"), "0"),
    ],
)
def test_it_is_read_only_once_others_can_reach_it(launch, flags, read_only):
    _, words, environment = launch(*flags)
    assert environment["CAS_READ_ONLY"] == read_only
    assert "--browser.gatherUsageStats=false" in words
    assert "--server.allowedHosts=localhost" in words
    assert "--server.allowedHosts=*" not in words


def test_the_device_reaches_every_worker(launch, cas, monkeypatch):
    from cas_core.engine.device import choose_device

    assert "Unknown device 'gpu'" in cas("app", "--device", "gpu").mistake
    monkeypatch.setenv("CAS_DEVICE", launch("--device", "cuda:63")[2]["CAS_DEVICE"])
    with pytest.raises(CasError, match="no device 'cuda:63'"):
        choose_device(None)
    assert choose_device("cpu").type == "cpu"


def test_the_bare_command_opens_it_too(launch, cas):
    assert "http://127.0.0.1:8501\n" in cas().err


def test_over_ssh_it_prints_the_tunnel(launch, monkeypatch):
    assert "ssh" not in launch()[0]
    monkeypatch.setenv("SSH_CONNECTION", "192.0.2.1 50000 192.0.2.7 2222")
    monkeypatch.setenv("LOGNAME", "me")
    assert "ssh -L 9000:127.0.0.1:9000 -p 2222 me@192.0.2.7" in launch("--port", 9000)[0]


def test_a_port_in_use_gets_one_line(cas):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        assert "already in use" in cas("app", "--port", ours.getsockname()[1]).mistake


def handshake(port, host, origin):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    headers = {
        "Host": f"{host}:{port}",
        "Origin": f"http://{origin}:{port}",
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    }
    try:
        connection.request("GET", "/_stcore/stream", headers=headers)
        return connection.getresponse().status
    except ConnectionRefusedError:
        return None
    finally:
        connection.close()


def test_from_any_folder_it_serves_only_this_machine_and_asks_nothing(workspace, tmp_path):
    (tmp_path / ".streamlit").mkdir()
    (tmp_path / ".streamlit" / "config.toml").write_text(CARELESS)
    (tmp_path / "sitecustomize.py").write_text(WATCH.format(path=str(tmp_path / "reached")))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    desktop = {"HOME": str(tmp_path), "DISPLAY": ":99", "BROWSER": "true"}
    environment = os.environ | desktop | {"PYTHONPATH": str(tmp_path)}
    environment.pop("SSH_CONNECTION", None)
    server = psutil.Popen(
        [CAS, "app", "--port", str(port)], cwd=tmp_path, env=environment, stdin=subprocess.PIPE
    )
    try:
        assert eventually(lambda: handshake(port, "localhost", "localhost"), pause=0.2) == 101
        assert handshake(port, "other.invalid", "other.invalid") == 403
        assert handshake(port, "localhost", "other.invalid") == 403
        listening = [c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        assert not (tmp_path / "reached").exists(), (tmp_path / "reached").read_text()
    finally:
        server.kill()
        server.wait()
