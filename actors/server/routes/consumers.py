"""`/consumers`: the stored cursors of remote consumers, and the administration of all consumers."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from feedmesh.actors.consumers.registry import ConsumerConflictError, ConsumerRegistry, UnknownConsumerError
from feedmesh.actors.responses import ConsumerList, ConsumerStatus
from feedmesh.actors.server.access import Access
from feedmesh.actors.server.endpoint import EndpointList, JsonBody, convert_error
from feedmesh.transport import Request

ENDPOINTS = EndpointList()


class CursorBody(JsonBody, frozen=True):
    cursor: str


class RewindBody(JsonBody, frozen=True):
    to: str


class DeletedConsumer(Struct):
    deleted: str


@contextmanager
def _convert_errors() -> Iterator[None]:
    with (
        convert_error(ValueError, 400),
        convert_error(UnknownConsumerError, 404),
        convert_error(ConsumerConflictError, 409),
    ):
        yield


@ENDPOINTS.register("GET", "/consumers", Access.READ)
async def list_consumers(request: Request, registry: ConsumerRegistry) -> ConsumerList:
    """Every consumer, with its cursor and lag."""
    return ConsumerList(registry.list_statuses())


@ENDPOINTS.register("GET", "/consumers/<name>", Access.READ)
async def get_consumer(request: Request, registry: ConsumerRegistry) -> ConsumerStatus:
    """One consumer's cursor and lag."""
    with _convert_errors():
        return registry.get_status(request.params["name"])


@ENDPOINTS.register("PUT", "/consumers/<name>", Access.READ)
async def put_consumer(request: Request, body: CursorBody, registry: ConsumerRegistry) -> ConsumerStatus:
    """Create a remote consumer or set its cursor. `cursor` may also be `start` or `now`."""
    with _convert_errors():
        await registry.save_remote_cursor(request.params["name"], body.cursor)
    return await get_consumer(request, registry)


@ENDPOINTS.register("POST", "/consumers/<name>/rewind", Access.ADMIN)
async def rewind_consumer(request: Request, body: RewindBody, registry: ConsumerRegistry) -> ConsumerStatus:
    """Move a consumer to `start`, `now`, a time, a cursor or an event id. Its state is kept."""
    with _convert_errors():
        await registry.rewind_consumer(request.params["name"], body.to)
    return await get_consumer(request, registry)


@ENDPOINTS.register("DELETE", "/consumers/<name>", Access.ADMIN)
async def delete_consumer(request: Request, registry: ConsumerRegistry) -> DeletedConsumer:
    """Delete a consumer's cursor and state."""
    with _convert_errors():
        await registry.delete_consumer(request.params["name"])
    return DeletedConsumer(request.params["name"])
