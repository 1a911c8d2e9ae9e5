"""A TCP relay in front of a node, for fault injection. Its address stays the same when the node restarts."""

import socket
import struct
import threading
from contextlib import suppress


class Relay:
    """Use `with Relay(node) as relay`, and give `relay.url` to the node's followers.

    `intercept` is called with a request's first bytes. It returns the response to send instead of the node's
    (bytes or an iterable of bytes), or None to forward the request. With `hides_resume_support`, the node
    looks like an AgentX node, so followers use the two-step catch-up.
    """

    def __init__(self, node):
        self._node = node
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.requests = []  # the first line of each connection
        self.hides_resume_support = False
        self._open_sockets = set()
        self._lock = threading.Lock()
        self._unfrozen = threading.Event()
        self.heal()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self):
        """Close every open connection, and each new one until `heal`."""
        self._is_cut = True
        self.reset_connections()
        self._unfrozen.set()

    def freeze(self):
        """Stop forwarding, with no FIN or RST. New connections are accepted but get no response."""
        self._unfrozen.clear()

    def heal(self):
        self._is_cut = False
        self.intercept = lambda request: None
        self._unfrozen.set()

    def reset_connections(self):
        with self._lock:
            for endpoint in self._open_sockets:
                with suppress(OSError):
                    endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    endpoint.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._handle_connection, args=self._listener.accept()[:1], daemon=True
                ).start()

    def _handle_connection(self, caller):
        with caller, socket.socket() as node, suppress(OSError):
            with self._lock:
                self._open_sockets |= {caller, node}
            try:
                request = caller.recv(65_536)
                self.requests.append(request.partition(b"\r\n")[0].decode())
                self._unfrozen.wait()
                if self._is_cut or self._node.process.poll() is not None:
                    return
                if (response := self.intercept(request)) is not None:
                    for chunk in [response] if isinstance(response, bytes) else response:
                        caller.sendall(chunk)
                    return
                node.connect(("127.0.0.1", self._node.port))
                if self.hides_resume_support:
                    request = request.replace(b"&cursor=", b"&_=")
                # One request for each connection, so that `intercept` sees every request.
                is_upgrade = b"upgrade: websocket" in request.lower()
                node.sendall(
                    request if is_upgrade else request.replace(b"\r\n", b"\r\nconnection: close\r\n", 1)
                )
                upstream = threading.Thread(target=self._copy_bytes, args=(caller, node), daemon=True)
                upstream.start()
                self._copy_bytes(node, caller)
                upstream.join()
            finally:
                with self._lock:
                    self._open_sockets -= {caller, node}

    def _copy_bytes(self, source, sink):
        for endpoint in (source, sink):
            with suppress(OSError):
                endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while (data := source.recv(65_536)) and self._unfrozen.wait() and not self._is_cut:
                sink.sendall(
                    data.replace(b"x-feedmesh-feed", b"x-hidden") if self.hides_resume_support else data
                )
        self._unfrozen.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
