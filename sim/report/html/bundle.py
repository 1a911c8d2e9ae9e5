"""Combines a page, its style sheets and its JavaScript modules into one file.

Each module becomes a `data:` URL in an import map, so the browser does the linking. Only the relative
specifiers are rewritten, to the map's keys, because a `data:` URL cannot be the base of a relative one.
"""

import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import msgspec

from feedmesh.actors.web import STRICT_POLICY

_STYLE = re.compile(r'<link rel="stylesheet" href="(.+?)">\s*')
_SCRIPT = re.compile(r'<script type="module" src="(.+?)"></script>')
_RELATIVE_SPECIFIER = re.compile(r"""(\b(?:from|import)\s*\(?\s*["'])(\.\.?/[\w./-]+\.js)""")


def bundle_page(page: Path, data: object) -> str:
    """Return the HTML of `page` with its CSS and JavaScript inlined, and `data` as JSON in `#data`."""
    markup = page.read_text("utf-8")
    style = "".join((page.parent / sheet).read_text("utf-8") for sheet in _STYLE.findall(markup))
    before, entry_module, after = _SCRIPT.split(_STYLE.sub("", markup))
    module_urls = _encode_modules(page.parent / entry_module)
    import_map = msgspec.json.encode({"imports": module_urls}).decode()
    # Escape `<` so that no text in `data` can close the script element.
    json = msgspec.json.encode(data).decode().replace("<", r"\u003c")
    # Text in `data` cannot contain the hash of `data`, so it cannot use this nonce.
    nonce = sha256(json.encode()).hexdigest()
    policy = f"{STRICT_POLICY}; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'"
    return (
        f'{before}<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<style nonce="{nonce}">{style}</style>\n'
        f'<script type="application/json" id="data">{json}</script>\n'
        f'<script type="importmap" nonce="{nonce}">{import_map}</script>\n'
        f'<script type="module" nonce="{nonce}">import "{next(iter(module_urls))}";</script>{after}'
    )


def _encode_modules(entry_module: Path) -> dict[str, str]:
    """Return the `data:` URL of `entry_module`, then of each module that it depends on, by import map key."""
    urls: dict[str, str] = {}

    def add_module(path: Path) -> str:
        path = path.resolve()
        key = f"{path.parent.name}/{path.name}"
        if key not in urls:
            urls[key] = ""  # ends an import cycle
            source = _RELATIVE_SPECIFIER.sub(
                lambda match: match[1] + add_module(path.parent / match[2]), path.read_text("utf-8")
            )
            urls[key] = f"data:text/javascript;base64,{b64encode(source.encode()).decode()}"
        return key

    add_module(entry_module)
    return urls
