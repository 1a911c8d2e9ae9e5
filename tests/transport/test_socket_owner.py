"""Tests of the lookup of a loopback socket's owner."""

import os
import socket
import sys

import pytest

from feedmesh.transport.http.socket_owner import is_client_same_user


@pytest.mark.skipif(sys.platform != "linux", reason="needs sock_diag")
def test_only_an_open_socket_of_this_user_is_same_user(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as client:
            addresses = client.getsockname(), client.getpeername()
            assert is_client_same_user(*addresses) is True
            other_uid = os.geteuid() + 1
            monkeypatch.setattr(os, "geteuid", lambda: other_uid)
            assert is_client_same_user(*addresses) is False
        monkeypatch.setattr(os, "geteuid", lambda: 0)  # the kernel reports uid 0 for a closed socket
        assert is_client_same_user(*addresses) is False
