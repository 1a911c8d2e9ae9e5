"""Reads the dashboard's static files from `actors/web`."""

from functools import cache
from pathlib import Path

_WEB_DIRECTORY = Path(__file__).parent.parent / "web"


def read_asset(name: str) -> bytes | None:
    path = _index_assets().get(name)
    return path.read_bytes() if path else None


@cache
def _index_assets() -> dict[str, Path]:
    """Map asset names to paths. Names come from URLs, so a lookup here prevents path traversal."""
    files = (
        path for path in _WEB_DIRECTORY.rglob("*") if path.is_file() and path.suffix not in (".py", ".pyc")
    )
    return {path.relative_to(_WEB_DIRECTORY).as_posix(): path for path in files}
