"""Loaded by every Python process of a page, so that the implicit default port is remapped too."""

import json
import os
import socket

_PORTS = json.loads(os.environ["DOCS_PORTS"])
_getaddrinfo = socket.getaddrinfo


def _getaddrinfo_with_remapped_port(host, port, *args, **options):
    return _getaddrinfo(host, _PORTS.get(str(port), port), *args, **options)


socket.getaddrinfo = _getaddrinfo_with_remapped_port
