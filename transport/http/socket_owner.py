"""Asks Linux which user owns the client's end of a loopback TCP connection. See `sock_diag(7)`."""

import errno
import os
import socket
import struct
import sys
from ipaddress import ip_address

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_STATES = 0xFFFF_FFFF
_NO_COOKIE = b"\xff" * 8

_HEADER = struct.Struct("=IHHII")  # `nlmsghdr`: length, type, flags, sequence number, port id
_REQUEST = struct.Struct("=BBxxI")  # the start of `inet_diag_req_v2`: family, protocol, states
_SOCKET_ID = struct.Struct("!HH16s16s4x8s")  # `inet_diag_sockid`: both ports, both addresses, cookie
_REPLY = struct.Struct("=xB62xII")  # `inet_diag_msg`: state, uid, inode
_TCP_LISTEN = 10

# The errors of a kernel or sandbox without `sock_diag`. Others, such as a descriptor shortage, are transient.
_UNSUPPORTED_ERRNOS = (errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT, errno.EPERM, errno.EACCES)

Address = tuple[str, int]


def is_client_same_user(client: Address, server: Address) -> bool | None:
    """Return whether this process's user owns the socket at `client` that is connected to `server`.

    Returns `None` if the system cannot report the owner of a socket.
    """
    if not ip_address(client[0]).is_loopback:
        return False
    if sys.platform != "linux":
        return None
    try:
        owner = _query_owner(client, server)
        if owner is None and not _is_lookup_supported(server):
            return None
    except OSError as error:
        return None if error.errno in _UNSUPPORTED_ERRNOS else False
    return owner == os.geteuid()


def _is_lookup_supported(server: Address) -> bool:
    """Return whether the kernel reports the listening socket at `server`, which is known to exist."""
    wildcard = "::" if ":" in server[0] else "0.0.0.0"
    return _query_socket(server, (wildcard, 0)) is not None


def _query_owner(source: Address, destination: Address) -> int | None:
    """Return the uid of the open, connected socket at `source`, or `None` if there is no such socket."""
    state, uid, inode = _query_socket(source, destination) or (0, 0, 0)
    # A closed socket is reported with uid 0 and inode 0. With no exact match, a listener may be reported.
    return uid if inode and state != _TCP_LISTEN else None


def _query_socket(source: Address, destination: Address) -> tuple[int, ...] | None:
    """Return the state, uid and inode of a TCP socket, or `None` if the kernel responds with an error."""
    source_ip, destination_ip = ip_address(source[0]), ip_address(destination[0])
    family = socket.AF_INET if source_ip.version == 4 else socket.AF_INET6
    body = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES) + _SOCKET_ID.pack(
        source[1], destination[1], source_ip.packed, destination_ip.packed, _NO_COOKIE
    )
    header = _HEADER.pack(_HEADER.size + len(body), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
        netlink.send(header + body)  # the kernel queues its reply before this call returns
        reply = netlink.recv(4096, socket.MSG_DONTWAIT)
    is_found = _HEADER.unpack_from(reply)[1] == _SOCK_DIAG_BY_FAMILY
    return _REPLY.unpack_from(reply, _HEADER.size) if is_found else None
