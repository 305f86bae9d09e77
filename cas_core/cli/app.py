"""`cas app`: serves the dashboard, by default to this machine alone.

Streamlit's own defaults would listen everywhere, accept any Host header and send usage statistics.
So this command starts it with flags, which outrank its configuration files and variables.
"""

import getpass
import ipaddress
import os
import socket
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import click
import psutil

from cas_core.cli.options import workspace
from cas_core.cli.output import note
from cas_core.errors import CasError
from cas_core.settings.names import DEVICE_VARIABLE, device_named
from cas_core.settings.plugins import FACTORIES
from cas_core.study.workspace import checkout

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_EVERY_INTERFACE = ("0.0.0.0", "::")
_EXEC_REPLACES = sys.platform != "win32"  # there it starts another process, and ends this one
_USUAL_PORTS = range(8501, 8601)


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help="Default: 8501, or the next free one.")
@click.option("--host", default="127.0.0.1", help="Where to listen. Default: this machine only.")
@click.option(
    "--allow-host",
    "names",
    multiple=True,
    metavar="NAME",
    help="Another name that browsers may reach it by, such as a proxy's. Repeatable.",
)
@click.option(
    "--read-only/--allow-changes",
    default=None,
    help="No runs, edits or paths. It is the default when others can reach the dashboard.",
)
@click.option("--device", help="For its maps, knock-outs and runs, such as cpu or cuda:1.")
def app(
    port: int | None, host: str, names: tuple[str, ...], read_only: bool | None, device: str | None
) -> None:
    """Open the dashboard."""
    device_named(device)
    host = host.strip().strip("[]")
    port = _free_port(host, port)
    shared = bool(names) or not _is_loopback(host)
    if read_only is None:
        read_only = shared or os.environ.get("CAS_READ_ONLY") == "1"
    reachable = socket.gethostname() if host in _EVERY_INTERFACE else host
    address = f"http://{_bracketed(reachable)}:{port}"
    note(f"The dashboard is at {address}" + (" (read-only)" if read_only else ""))
    if shared and not read_only:
        note("Anyone who can reach it may start runs, delete studies and read your images.")
    over_ssh = "SSH_CONNECTION" in os.environ
    if over_ssh and _is_loopback(host):
        note(f"To reach it, run this on your own machine, and open http://localhost:{port} there:")
        note(f"  {_tunnel(host, port)}")

    flags = [
        f"--server.address={host}",
        f"--server.port={port}",
        *(f"--server.allowedHosts={name}" for name in _allowed_hosts(host, names)),
        "--server.enableCORS=true",
        "--server.showEmailPrompt=false",
        "--browser.gatherUsageStats=false",
        "--logger.hideWelcomeMessage=true",
    ]
    if over_ssh or shared:
        flags.append("--server.headless=true")
    settings = {"CAS_WORKSPACE": str(workspace().path), "CAS_READ_ONLY": str(int(read_only))}
    if device:
        settings[DEVICE_VARIABLE] = device
    _serve(flags, os.environ | settings)


def _serve(flags: list[str], environment: dict[str, str]) -> None:
    """Become Streamlit's server, which loads the typed plug-ins and factories itself."""
    # An editable install holds a stale copy of the pages, so a checkout's own come first.
    folder = checkout() or Path(str(files("cas_dashboard") / "app.py")).parent
    plugins = map(str, click.get_current_context().meta.get("plugins", []))
    factories = (f"--factory={factory.typed}" for factory in FACTORIES)
    launcher = [sys.executable, "-P", str(folder / "pages" / "parts" / "serve.py")]
    command = [*launcher, *plugins, *factories, "run", str(folder / "app.py"), *flags]
    if _EXEC_REPLACES:
        os.execve(sys.executable, command, environment)
    else:
        click.get_current_context().exit(subprocess.call(command, env=environment))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _free_port(host: str, asked: int | None) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in [asked] if asked else _USUAL_PORTS:
        try:
            socket.create_server((host, port), family=family).close()
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
        else:
            return port
    raise CasError(f"Cannot listen on {_bracketed(host)}:{asked or _USUAL_PORTS[0]}: {cause}.")


def _allowed_hosts(host: str, names: tuple[str, ...]) -> list[str]:
    """Return the Host headers to accept. With others, a web page could rebind its name to us."""
    own = [host]
    if host in _EVERY_INTERFACE:
        cards = psutil.net_if_addrs().values()
        internet = (socket.AF_INET, socket.AF_INET6)
        own = [a.address.partition("%")[0] for card in cards for a in card if a.family in internet]
    if not _is_loopback(host):
        own.append(socket.gethostname())
    return list(dict.fromkeys([*_LOOPBACK_NAMES, *own, *names]))


def _tunnel(host: str, port: int) -> str:
    """Return the command that forwards the port. SSH_CONNECTION ends with where to connect to."""
    words = os.environ["SSH_CONNECTION"].split()
    server, ssh_port = words[-2:] if len(words) > 1 else (socket.gethostname(), "22")
    through = "" if ssh_port == "22" else f" -p {ssh_port}"
    return f"ssh -L {port}:{_bracketed(host)}:{port}{through} {getpass.getuser()}@{server}"


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
