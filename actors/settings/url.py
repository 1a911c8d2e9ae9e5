"""Validation of a node's URL, and conversion of its listening URL to one that local clients can use."""

from urllib.parse import urlsplit

_URL_HINT = "write a URL such as http://host:18800"


def replace_wildcard_host(url: str) -> str:
    """Replace the wildcard host `0.0.0.0` or `[::]` in `url` with the matching loopback address."""
    return url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")


def find_url_error(url: str) -> str | None:
    """Return why `url` is invalid, or `None`. The message omits the URL, which may contain a password."""
    try:
        parts = urlsplit(url)
        port = parts.port
        (parts.hostname or "").encode("idna")  # rejects an empty or overlong label, as the resolver would
    except ValueError:
        return _URL_HINT
    if parts.scheme not in ("http", "https") or not parts.hostname or " " in url or not url.isprintable():
        return _URL_HINT
    if port == 0:
        return "cannot connect to port 0: use the port that the node listens on"
    if "@" in parts.netloc or "?" in url or "#" in url:
        return "the URL must not contain a password, `?` or `#`; specify the token separately"
    return None
