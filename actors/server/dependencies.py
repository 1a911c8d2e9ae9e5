"""Dependency injection for route handlers.

A handler's first parameter is the request. One named `body` receives the decoded JSON body. Each other
parameter receives the node's instance of the class in its annotation, so the signature lists everything that
the handler can use. A result that is not a `Response` or an `Upgrade` is sent as JSON:

    async def post_reminder(request: Request, body: ReminderRequest, store: Store) -> ReminderView: ...
"""

from functools import cache
from inspect import signature

from feedmesh.actors.server.endpoint import RouteHandler, read_json
from feedmesh.transport import Request


class Dependencies:
    """The objects that handlers can request, indexed by their classes and base classes."""

    def __init__(self, *instances: object) -> None:
        self._instances = {cls: instance for instance in (self, *instances) for cls in type(instance).__mro__}

    async def call_handler(self, handler: RouteHandler, request: Request) -> object:
        arguments = [
            await read_json(request, cls) if name == "body" else self._instances[cls]
            for name, cls in _get_parameter_types(handler)
        ]
        return await handler(request, *arguments)


@cache
def _get_parameter_types(handler: RouteHandler) -> list[tuple[str, type]]:
    return [(name, parameter.annotation) for name, parameter in signature(handler).parameters.items()][1:]
