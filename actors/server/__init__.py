"""The node's HTTP API. Each route handler is a function from a request and its dependencies to a response.

endpoint.py          the `Endpoint` type, and helpers for writing handlers
dependencies.py      passes each handler the objects that its signature names
access.py            callers, their permissions, and the same-origin check
query.py             validates query parameters
paging.py            the `limit` and `cursor` of lists
peer_lookup.py       resolves the `peer` of a request
publish_throttle.py  throttles large publishes so that they do not starve store writes
route_table.py       all endpoints, converted to the routes that a transport serves
browser_app.py       the quart-trio app: the dashboard, OpenAPI and the embedder's blueprints
routes/              the handlers, grouped by topic
"""
