"""Runs a real nginx in front of a node, with the `location` blocks from the docs."""

import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from feedmesh.sim.real.machine import reserve_port
from tests.dependencies import require_dependency
from tests.processes.harness import wait_until

OPERATING_DOC = (Path(__file__).parents[2] / "docs/operating.md").read_text()
DOCUMENTED_LOCATION, _SUB_PATH_LINES = re.findall(r"(?s)```nginx.*?\n(.*?)```", OPERATING_DOC)
SUB_PATH_LOCATION = _SUB_PATH_LINES + DOCUMENTED_LOCATION.split("\n", 2)[2]

_CONF = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    server { listen 127.0.0.1:%d; %s }
}
"""


@contextmanager
def run_nginx(directory, locations, node_port):
    """Yield nginx's URL. In `locations`, `node_port` replaces the default port."""
    path = require_dependency(shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin"), "nginx")
    with ExitStack() as ports:
        port = reserve_port(ports)
        (directory / "nginx.conf").write_text(_CONF % (port, locations.replace(":18800", f":{node_port}")))
        with subprocess.Popen([path, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                wait_until((directory / "nginx.pid").exists)
                yield f"http://127.0.0.1:{port}"
            finally:
                nginx.terminate()
