"""TLS contexts for servers and clients."""

import ssl

from feedmesh.transport.http.errors import describe_error
from feedmesh.transport.interface import TransportError


def create_server_context(cert: str, key: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")  # stops OpenSSL from prompting for a password
    except OSError as error:
        raise TransportError(
            f"cannot use the certificate {cert} and key {key}: {describe_error(error)}"
        ) from None
    return context


def create_client_context(ca: str | None) -> ssl.SSLContext:
    """Return a context that trusts the system's certificate authorities, and those in the file `ca`."""
    context = ssl.create_default_context()
    if ca:
        try:
            context.load_verify_locations(ca)
        except OSError as error:
            raise TransportError(f"cannot use the certificates in {ca}: {describe_error(error)}") from None
    return context
