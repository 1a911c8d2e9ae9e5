"""Support for AgentX's `agentx.json`, which has many keys that a feedmesh node does not use."""

from collections.abc import Callable, Mapping
from typing import Any, get_args, get_origin

from msgspec.structs import replace

from feedmesh.actors.settings.document import Document, build_document
from feedmesh.actors.settings.document.converter import get_fields, group_union_members
from feedmesh.actors.settings.permissions import has_token
from feedmesh.actors.settings.types import Settings
from feedmesh.actors.settings.variables import expand_variables

AGENTX_FILE = "agentx.json"


def convert_agentx_document(
    document: Document, variables: Mapping[str, str], log: Callable[[str], None]
) -> Document:
    """Return the keys of `document` that feedmesh uses, with AgentX's defaults and variables expanded.

    Unused keys and empty tokens are reported to `log`.
    """
    unused: list[str] = []
    workflows = document.get("workflows")
    if workflows and not any(entry.get("steps") for entry in workflows.entries.values()):
        unused.append("workflows")  # AgentX's is `{enabled, dir}`
        document = document.drop_keys("workflows")
    document = expand_variables(_drop_unknown_keys(document, Settings, unused), variables, lenient=True)
    default = document.get("node", "defaultAgent")
    if default and not document.get("agents", str(default.text)):
        unused.append("node.defaultAgent (no such agent)")
        document = replace(
            document,
            value=document.entries | {"node": document.get_nearest("node").drop_keys("defaultAgent")},
        )
    if unused:
        log(f"{document.source}: not used: {', '.join(unused)}")
    return build_document({"mesh": {"enabled": False}}, document.source).merge_with(
        _drop_empty_tokens(document, log)
    )


def apply_agentx_local_permissions(settings: Settings) -> Settings:
    """Add `execute` to the default permissions of a local caller, because AgentX's CLI sends no token."""
    if settings.auth.local_permissions is not None or not has_token(settings):
        return settings
    return replace(settings, auth=replace(settings.auth, local_permissions=("read", "publish", "execute")))


def _drop_unknown_keys(document: Document, target_type: Any, unused: list[str]) -> Document:
    """Return `document` without the keys that `target_type` lacks, and append their paths to `unused`."""
    members = group_union_members(target_type)
    if document.items and list in members and get_origin(members[list][0]) is tuple:
        item_type = get_args(members[list][0])[0]
        return replace(
            document, value=[_drop_unknown_keys(item, item_type, unused) for item in document.items]
        )
    if not document.entries or dict not in members:
        return document
    mapping = members[dict][0]
    if get_origin(mapping) is dict:
        types = dict.fromkeys(document.entries, get_args(mapping)[1])
    else:
        types = {key: field.type for key, field in get_fields(mapping).items()}
    unused += [child.path for key, child in document.entries.items() if key not in types]
    known = {
        k: _drop_unknown_keys(child, types[k], unused) for k, child in document.entries.items() if k in types
    }
    return replace(document, value=known)


def _drop_empty_tokens(document: Document, log: Callable[[str], None]) -> Document:
    """Return `document` without its empty `token` and `apiKey` values, which must never grant access."""
    if isinstance(document.value, list):
        return replace(document, value=[_drop_empty_tokens(item, log) for item in document.value])
    if not isinstance(document.value, dict):
        return document
    entries = {}
    for key, child in document.value.items():
        if key in ("token", "apiKey") and child.value == "":
            log(f"warning: {child.make_error('is empty, so it is not used; is its variable set?')}")
        else:
            entries[key] = _drop_empty_tokens(child, log)
    return replace(document, value=entries)
