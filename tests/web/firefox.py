"""A WebDriver BiDi client for Debian's Firefox, with a subset of the methods of Playwright's `Page`.

Playwright cannot drive Firefox ESR: each of its browser contexts sends `emulation.setMediaFeaturesOverride`,
which ESR 153 does not implement.
"""

import itertools
import json
import socket
import subprocess
from contextlib import contextmanager

from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, Request, TextMessage

from tests.processes.harness import TIMEOUT_S, wait_until

PREFERENCES = {
    # Pages are opened by loopback address, so without DNS and proxies no other host is reachable.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "app.normandy.enabled": False,
    "dom.push.connection.enabled": False,
    # Fewer processes and background pages, which saves CPU time.
    "fission.autostart": False,
    "dom.ipc.processCount": 1,
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtab.preload": False,
    "browser.startup.page": 0,
    "extensions.enabledScopes": 1,
    "extensions.webextensions.remote": False,
    "browser.tabs.remote.separatePrivilegedContentProcess": False,
    "network.process.enabled": False,
    "layout.frame_rate": 10,
    "ui.prefersReducedMotion": 1,
    "ui.caretBlinkTime": 0,
}
# https://www.w3.org/TR/webdriver2/#keyboard-actions
KEY_CODES = {
    "Backspace": "\ue003", "Tab": "\ue004", "Enter": "\ue006", "Shift": "\ue008", "Control": "\ue009",
    "Escape": "\ue00c", "Space": " ", "PageUp": "\ue00e", "PageDown": "\ue00f", "End": "\ue010",
    "Home": "\ue011", "ArrowLeft": "\ue012", "ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015",
}  # fmt: skip
_SCROLL_TO_CENTER = """selector => {
    const element = document.querySelector(selector);
    if (!element?.checkVisibility() || element.disabled) return null;
    element.scrollIntoView({ block: "center" });
    const { x, y, width, height } = element.getBoundingClientRect();
    return { x: Math.round(x + width / 2), y: Math.round(y + height / 2) };
}"""


class BidiError(Exception):
    """Firefox rejected a command, or a script threw an exception."""


class BidiSession:
    """A blocking connection to Firefox. `log_entries` collects the console's entries and uncaught exceptions."""

    def __init__(self, connection):
        self.log_entries = []
        self._socket = connection
        self._protocol = WSConnection(ConnectionType.CLIENT)
        self._command_ids = itertools.count()
        self._events = self._receive_events()
        host, port = connection.getpeername()
        connection.sendall(self._protocol.send(Request(host=f"{host}:{port}", target="/session")))
        assert isinstance(next(self._events), AcceptConnection)
        # The TLS tests use a private certificate authority.
        self.send_command("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
        self.send_command("session.subscribe", events=["log.entryAdded"])

    def send_command(self, method, **params):
        command = {"id": next(self._command_ids), "method": method, "params": params}
        self._socket.sendall(self._protocol.send(TextMessage(json.dumps(command))))
        while (message := self._receive_message()).get("id") != command["id"]:
            self.log_entries.append(message["params"])
        if message["type"] == "error":
            raise BidiError(f"{method}: {message['message']}")
        return message["result"]

    def _receive_events(self):
        while data := self._socket.recv(1 << 16):
            self._protocol.receive_data(data)
            yield from self._protocol.events()
        raise BidiError("Firefox closed the connection")

    def _receive_message(self):
        fragments = [next(self._events)]
        while not fragments[-1].message_finished:
            fragments.append(next(self._events))
        return json.loads("".join(fragment.data for fragment in fragments))


class FirefoxPage:
    """One tab. The methods behave as Playwright's do, but selectors are plain CSS and the first match is used."""

    def __init__(self, session):
        self._session = session
        self._context = session.send_command("browsingContext.create", type="tab")["context"]
        self.keyboard = _Keyboard(self._perform_actions)

    def goto(self, url):
        self._send_command("browsingContext.navigate", url=url, wait="complete")

    def close(self):
        self._send_command("browsingContext.close")

    def set_viewport_size(self, viewport):
        self._send_command("browsingContext.setViewport", viewport=viewport)

    def evaluate(self, expression, arg=None):
        """Evaluate an expression, or call a function with `arg`. The result must be serializable as JSON."""
        script = f"""(async (value) =>
            JSON.stringify(await (typeof value === "function" ? value({json.dumps(arg)}) : value) ?? null)
        )(({expression}))"""
        response = self._session.send_command(
            "script.evaluate", expression=script, target={"context": self._context}, awaitPromise=True
        )
        if response["type"] == "exception":
            raise BidiError(response["exceptionDetails"]["text"])
        return json.loads(response["result"]["value"])

    def click(self, selector, click_count=1):
        center = wait_until(lambda: self.evaluate(_SCROLL_TO_CENTER, selector))
        click = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self._perform_actions("pointer", [{"type": "pointerMove", **center}, *click * click_count])

    def focus(self, selector):
        wait_until(lambda: self.evaluate(_SCROLL_TO_CENTER, selector))
        self.evaluate("selector => document.querySelector(selector).focus()", selector)

    def press(self, selector, key):
        self.focus(selector)
        self.keyboard.press(key)

    def fill(self, selector, text):
        self.press(selector, "Control+a")
        self.evaluate("text => document.execCommand(text ? 'insertText' : 'delete', false, text)", text)

    def select_option(self, selector, value):
        select_option = """([selector, value]) => {
            const menu = document.querySelector(selector);
            if (![...menu.options].some((option) => option.value === value)) return false;
            menu.value = value;
            return ["input", "change"].map((type) => menu.dispatchEvent(new Event(type, { bubbles: true })));
        }"""
        wait_until(lambda: self.evaluate(select_option, [selector, value]))

    def _send_command(self, method, **params):
        return self._session.send_command(method, context=self._context, **params)

    def _perform_actions(self, source, actions):
        self._send_command(
            "input.performActions", actions=[{"type": source, "id": source, "actions": actions}]
        )


class _Keyboard:
    """Sends keys to the focused element."""

    def __init__(self, perform_actions):
        self._perform_actions = perform_actions

    def press(self, combination):
        keys = [KEY_CODES.get(key, key) for key in combination.split("+")] if combination != "+" else ["+"]
        key_downs = [{"type": "keyDown", "value": key} for key in keys]
        self._perform_actions("key", key_downs + [{"type": "keyUp", "value": key} for key in reversed(keys)])


@contextmanager
def launch_firefox(executable, profile_directory):
    """Run a headless Firefox with a new profile, and yield its `BidiSession`."""
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (profile_directory / "user.js").write_text("".join(lines))
    argv = [
        executable,
        "--headless",
        "--no-remote",
        "--remote-debugging-port=0",
        "--profile",
        profile_directory,
    ]
    address_file = profile_directory / "WebDriverBiDiServer.json"
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            address = json.loads(wait_until(lambda: address_file.exists() and address_file.read_text()))
            with socket.create_connection((address["ws_host"], address["ws_port"]), TIMEOUT_S) as connection:
                yield BidiSession(connection)
        finally:
            process.terminate()
