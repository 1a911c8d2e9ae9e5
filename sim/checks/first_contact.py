"""Finds a follower's earliest contact with a peer that no restore or deletion of its data has undone."""

import math

from feedmesh.sim.trace.views import Boot, Feed
from feedmesh.sim.trace.views.feeds import Contact


def get_known_contact_time(feed: Feed, boot: Boot) -> float:
    """Return the time after which `boot` must account for each event of the peer."""
    return next(
        (contact.t for contact in feed.contacts if not _is_rolled_back(feed, contact, boot)), math.inf
    )


def _is_rolled_back(feed: Feed, contact: Contact, boot: Boot) -> bool:
    """Return whether a rollback before `boot` may have deleted the cursor of `contact`."""
    arrival_time = contact.first_arrival.t if contact.first_arrival else math.inf
    opened_time = min(contact.attempt.caught_up_time, arrival_time)
    later_boots = feed.follower.boots[contact.boot.number + 1 : boot.number + 1]
    return any(later.rolled_back_to <= opened_time for later in later_boots)
