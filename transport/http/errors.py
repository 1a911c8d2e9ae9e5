"""Converts library exceptions to short messages. These omit URLs and headers, which can contain secrets."""

import errno
import os
import socket
import ssl
from collections.abc import Iterator

from feedmesh.transport import error_messages

_MESSAGES_BY_ERRNO = {
    errno.ECONNREFUSED: error_messages.CONNECTION_REFUSED,
    errno.ECONNRESET: error_messages.CONNECTION_RESET,
    errno.EPIPE: error_messages.CONNECTION_RESET,
}

_SHORTAGE_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)

# OpenSSL's codes for a CA certificate that fails the strict checks, as one from plain `openssl req -x509` does.
_HINTS_BY_VERIFY_CODE = dict.fromkeys(
    (79, 89, 92),
    "; create the CA with -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign",
)


def describe_error(error: BaseException, default: str = error_messages.CONNECTION_CLOSED) -> str:
    """Describe the first OS or TLS error among `error` and its causes. Return `default` if there is none."""
    for cause in _iter_causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"TLS certificate refused: {cause.verify_message}{_HINTS_BY_VERIFY_CODE.get(cause.verify_code, '')}"
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {(cause.reason or 'not a PEM file').lower().replace('_', ' ')}"
        if isinstance(cause, socket.gaierror):
            return "host not found"
        if isinstance(cause, OSError) and cause.errno:
            return _MESSAGES_BY_ERRNO.get(cause.errno) or os.strerror(cause.errno).lower()
    return default


def is_shortage(error: BaseException) -> bool:
    """Return whether `error`, or one of its causes, is a lack of descriptors or memory."""
    return any(isinstance(it, OSError) and it.errno in _SHORTAGE_ERRNOS for it in _iter_causes(error))


def _iter_causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    # httpcore re-raises `from None`, so its cause survives only as an argument.
    wrapped = error.exceptions if isinstance(error, BaseExceptionGroup) else (*error.args, error.__cause__)
    for inner in wrapped:
        if isinstance(inner, BaseException):
            yield from _iter_causes(inner)
