"""Runs real `feedmesh serve` processes for tests. Each takes most of a second to start, so share them."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import psutil

TOKEN = "token-for-tests"
API_KEY = "key-for-tests"
AUTH_HEADERS = {"authorization": f"Bearer {TOKEN}"}

# A short heartbeat and backoff expose faults within a second. `idleTimeout` and `answerTimeout` stay long, so
# that a loaded machine does not trigger them.
SHORT_FEED_TIMEOUTS = {
    "heartbeat": 0.2,
    "idleTimeout": 20,
    "answerTimeout": 20,
    "backoffMin": 0.02,
    "backoffMax": 0.1,
}

TIMEOUT_S = 30


def wait_until(condition):
    """Poll `condition` and return its first truthy value. Fail after `TIMEOUT_S`."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {TIMEOUT_S} s"
        time.sleep(0.02)
    return value


def has_exited(process):
    """Whether a `psutil.Process` has exited. A zombie counts: a container may never reap an orphan."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def get_child_process(pid, role):
    """Return the only live database process of node `pid` with `role`, which is `writer` or `reader`."""
    [child] = (c for c in psutil.Process(pid).children() if not has_exited(c) and role in c.cmdline())
    return child


class NodeProcess:
    """A `feedmesh serve` process: `with NodeProcess(tmp_path, "a", agents={...}) as a`.

    `sections` are the sections of its config file. The constructor does not wait for the node to listen
    (`url` and `port` do), so several nodes can start concurrently.
    """

    def __init__(self, parent, name, *, args=(), program=("-m", "feedmesh"), prefix=(), **sections):
        self.name = name
        self.directory = parent / name
        self.directory.mkdir(exist_ok=True)
        self.argv = [*prefix, sys.executable, *program, "serve", *args]
        self.http = httpx.Client(trust_env=False, verify=False, timeout=TIMEOUT_S)
        self.config = {"node": {"name": name, "bind": "127.0.0.1:0", "dataDir": "data"}}
        self.configure(auth={"localPermissions": ["read", "publish", "execute", "approve", "admin"]})
        self.configure(**sections)
        self.start()

    def configure(self, **sections):
        """Rewrite the config file, merging each of `sections` into the existing section by key."""
        for section, values in sections.items():
            self.config[section] = self.config.get(section, {}) | values
        (self.directory / "feedmesh.yaml").write_text(json.dumps(self.config))

    def reload(self, **sections):
        self.configure(**sections)
        return self.post("/reload")

    def start(self):
        self._url = None
        with (self.directory / "stdout").open("w") as stdout, (self.directory / "stderr").open("w") as stderr:
            self.process = subprocess.Popen(
                self.argv,
                cwd=self.directory,
                env=os.environ | {"MESH_TOKEN": TOKEN, "API_KEY": API_KEY},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def stop(self, signal_number=signal.SIGTERM):
        """Signal the whole process group, as a terminal does, and return the exit status."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal_number)
        return self.process.wait(TIMEOUT_S)

    def kill(self):
        """Send SIGKILL to the node's process only, not to its children."""
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()
        print(f"--- the log of {self.name}\n{self.log}")  # pytest shows it if the test failed

    @property
    def url(self):
        def read_listening_url():
            line = (self.directory / "stdout").read_text()
            assert line or self.process.poll() is None, self.log
            return line.endswith("\n") and line.removeprefix("listening on ").strip()

        self._url = self._url or wait_until(read_listening_url)
        return self._url

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    @property
    def log(self):
        """The node's stderr since its latest start."""
        return (self.directory / "stderr").read_text()

    def request(self, method, path, **options):
        return self.http.request(method, self.url + path, **options)

    def get(self, path, **query):
        return _parse_json(self.request("GET", path, params=query))

    def post(self, path, **body):
        return _parse_json(self.request("POST", path, json=body))

    def get_events(self, **filters):
        return self.get("/events/recent", **filters)["events"]

    def publish(self, count=1, **fields):
        """Publish `count` events and return their ids."""
        event = {"kind": "status", "type": "status", "summary": "hello", **fields}
        return self.post("/events/publish", events=[event] * count)["ids"]

    def get_feed_status(self, peer):
        return next(entry["feed"] for entry in self.get("/mesh") if entry["peer"] == peer)

    def wait_until_feed_state(self, peer, state):
        return wait_until(lambda: (feed := self.get_feed_status(peer))["state"] == state and feed)


def _parse_json(response):
    assert response.is_success, f"{response.status_code} {response.text}"
    return response.json()
