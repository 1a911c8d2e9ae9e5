"""The base class of the replay page's data. `page/replay_data.js` declares the same types."""

from msgspec import Struct


class PageStruct(Struct, frozen=True, rename="camel"):
    """A struct whose field names are encoded in camelCase. Infinity, as a time, is encoded as `null`."""
