"""The history: every event that the bus dispatched, stored in the node's database.

The bus passes each batch to the writer before anyone sees it. The writer splits it into *pages*, which are runs
of consecutive events that are either all the node's own or all its peers', and commits them in one transaction.
Positions continue from boot to boot, so one integer orders all stored events.

    pages.py      the encoding of a page, and its index entries
    catalog.py    what is stored: each boot's range, what was evicted, and what is not committed yet
    writer.py     commits, the marker file, and continuing from memory
    retention.py  deleting the oldest pages
    search.py     the SQL that finds pages
    reader.py     reading after a cursor, with gaps, from the ring or from disk
    reload.py     filling the ring at boot
    history.py    `History`, the interface for the rest of the node
    newest.py     the newest matches of a range, for pulls and digests
    event_search.py  searching by text and time, newest first, for the dashboard
    names.py      the kinds and node names in the history, for its menus
"""

from feedmesh.actors.history.history import History
from feedmesh.actors.history.reader import HistoryPage, HistoryReader
from feedmesh.actors.history.search import TimeRange

__all__ = ["History", "HistoryPage", "HistoryReader", "TimeRange"]
