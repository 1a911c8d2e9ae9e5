"""`feedmesh publish`: publish one event, or JSON lines from standard input."""

import sys

import click
from msgspec import to_builtins
from msgspec.structs import replace
lazy import trio

from feedmesh.actors.client.responses import NodeError, convert_response
from feedmesh.actors.events.data import EventData
from feedmesh.actors.events.decoding import decode_json
from feedmesh.actors.events.envelope import Draft
from feedmesh.actors.events.reserved import reject_reserved_event
from feedmesh.actors.responses import Published
from feedmesh.cli.output import CommandError, InvalidInputError, json_option, print_result
from feedmesh.cli.remote import RemoteNode, node_options
from feedmesh.discovery import get_caller_context
from feedmesh.transport import MAX_BODY_BYTES
lazy from feedmesh.client_factory import connect

_READ_BYTES = 1024 * 1024


@click.command()
@click.argument("arguments", nargs=-1, metavar="KIND TYPE SUMMARY | -")
@click.option("--agent", metavar="ID", help="The agent involved.")
@click.option("--ref", metavar="ID", help="The id of the record that contains the details.")
@click.option("--root", metavar="ID", help="Use this root id instead of starting a new root.")
@click.option("--parent", metavar="ID", help="The event that caused this one.")
@click.option("--data", metavar="JSON", help="A JSON object that is delivered with the event.")
@json_option
@node_options
def command(
    node: RemoteNode,
    arguments: tuple[str, ...],
    agent: str | None,
    ref: str | None,
    root: str | None,
    parent: str | None,
    data: str | None,
    as_json: bool,
) -> None:
    """Publish one event and print its id; or with -, an event for each line of JSON on standard input.

    A line is {"kind", "type", "summary"} and may have "agentId", "ref", "rootId", "parentId" and "data". The
    options are the defaults for fields that a line omits.
    """
    caller = get_caller_context()
    parent = parent or (None if root else caller.parent_id)
    try:
        defaults = Draft(
            "-", "-", "", agent or caller.agent_id, ref, root or caller.root_id, parent, _parse_data(data)
        )
    except ValueError as error:
        raise InvalidInputError(error) from None
    if arguments == ("-",):
        _publish_lines(node, defaults, as_json)
    elif len(arguments) == 3:
        event = to_builtins(defaults) | dict(zip(("kind", "type", "summary"), arguments, strict=True))
        response = node.post("/events/publish", event)
        print_result(response, as_json, lambda: "\n".join(convert_response(response, Published).ids))
    else:
        raise click.UsageError("expected KIND TYPE SUMMARY (summary in quotes), or - to read JSON lines")


def _parse_data(text: str | None) -> EventData | None:
    try:
        return None if text is None else decode_json(text.encode(), EventData)
    except ValueError as error:
        raise ValueError(f"""--data must be a JSON object, such as '{{"version": 2}}': {error}""") from None


class _DraftReader:
    """Parses standard input into drafts. Each read returns the available lines, so a pipe is not delayed."""

    def __init__(self, defaults: Draft) -> None:
        self._defaults = defaults
        self._partial_line = b""
        self._line_number = 0
        self.ended = False
        self.error_message: str | None = None

    def read_drafts(self) -> list[Draft]:
        # Unbuffered: a thread blocked while holding the buffer's lock would crash interpreter shutdown.
        data = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer).read(_READ_BYTES)
        self.ended = not data
        *lines, self._partial_line = (self._partial_line + (data or b"\n")).split(b"\n")
        if len(self._partial_line) > MAX_BODY_BYTES:
            lines.append(self._partial_line)
        drafts = []
        for line in lines:
            self._line_number += 1
            try:
                if len(line) > MAX_BODY_BYTES:
                    raise ValueError(f"exceeds the limit of {MAX_BODY_BYTES >> 20} MiB")
                if text := line.decode("utf-8-sig").strip():
                    drafts.append(self._parse_draft(text))
            except ValueError as error:
                self.ended, self.error_message = True, f"line {self._line_number}: {error}"
                break
        return drafts

    def _parse_draft(self, line: str) -> Draft:
        draft, defaults = decode_json(line.encode(), Draft), self._defaults
        reject_reserved_event(draft.kind, draft.type)
        return replace(
            draft,
            agent_id=draft.agent_id or defaults.agent_id,
            ref=draft.ref or defaults.ref,
            root_id=draft.root_id or defaults.root_id,
            parent_id=draft.parent_id or (None if draft.root_id else defaults.parent_id),
            data=defaults.data if draft.data is None else draft.data,
        )


def _publish_lines(node: RemoteNode, defaults: Draft, as_json: bool) -> None:
    reader, ids, published_count = _DraftReader(defaults), [], 0

    async def publish_drafts() -> None:
        nonlocal published_count
        async with connect(node.address.url, token=node.address.token, ca=node.address.ca) as client:
            while not reader.ended:
                drafts = await trio.to_thread.run_sync(reader.read_drafts, abandon_on_cancel=True)
                published = await client.publish_many(drafts)
                published_count += len(published)
                if as_json:  # only when needed, because the list grows without bound
                    ids.extend(published)

    try:
        trio.run(publish_drafts)
    except NodeError as error:
        raise CommandError(
            f"{error}; at least the first {published_count:,} were published" if published_count else error
        ) from None
    print_result({"ids": ids}, as_json, lambda: f"published {published_count:,}")
    if reader.error_message:
        raise InvalidInputError(f"{reader.error_message}; that line and later lines were not published")
