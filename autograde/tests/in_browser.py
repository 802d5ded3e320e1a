"""A real Jupyter server on loopback, and pages that can reach nothing else."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tiny_course import wait_until, with_bin

SETTINGS = {
    # Every cell is in the page, and nothing asks the network for news.
    "notebook-extension/tracker": '{"windowingMode": "none"}',
    "apputils-extension/notification": '{"fetchNews": "false", "checkForUpdates": false}',
}


def quiet_lab(scratch):
    for name, text in SETTINGS.items():
        path = scratch / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(text)
    return scratch


@contextlib.contextmanager
def jupyter(command, cwd, scratch):
    """The address and token of the server that `command` starts."""
    runtime = tempfile.TemporaryDirectory()  # `scratch` may be too long a path for a socket
    folders = {f"JUPYTER_{kind}_DIR": str(scratch) for kind in ("CONFIG", "DATA")}
    environment = with_bin() | folders | {"JUPYTER_RUNTIME_DIR": runtime.name}
    options = ["--ip=127.0.0.1", "--port=0", "--no-browser", "--ServerApp.allow_root=True"]
    if sys.platform == "linux":  # or another worker's ranks could take a kernel's port
        options.append("--KernelManager.transport=ipc")
    with runtime, subprocess.Popen([*command, *options], cwd=cwd, env=environment) as server:
        try:
            wait_until(lambda: list(Path(runtime.name).glob("jpserver-*-open.html")))
            details = json.loads(next(Path(runtime.name).glob("jpserver-*.json")).read_text())
            wait_until(lambda: is_listening(details["port"]))  # Jupyter writes its files first
            yield details["url"], details["token"]
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def visit(browser, url):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    # Formgrader asks a CDN for MathJax.
    page.route(lambda to: urlsplit(to).hostname not in (None, "127.0.0.1"), lambda r: r.abort())
    page.goto(url)
    return page
