"""Draws the random values of a scenario. The simplest option is always first, since shrinking prefers it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from feedmesh.actors.settings import Seconds, Settings
from feedmesh.sim.scenario.steps import Version

# The maximum event count of one `publish` step. Overflowing a larger ring would take too long.
MAX_BURST = 1100


# Returns an index below its argument. The source is hypothesis, which can then shrink, or a faster `Random`.
DrawIndex = Callable[[int], int]


def draw_choice[T](draw: DrawIndex, options: Sequence[T]) -> T:
    return options[draw(len(options))] if len(options) > 1 else options[0]


@dataclass(frozen=True)
class FuzzConfig:
    """The parameters that all episodes of one scenario share."""

    settings: Mapping[str, Settings]  # by node, at its first boot
    versions: Sequence[Version]  # the versions that a node may be upgraded to
    faults: Sequence[str]  # the fault kinds enabled in this example; likewise `traffic`
    traffic: Sequence[str]
    # All permitted fault kinds. Even if `faults` omits them, `crash` may follow a write and `cut` may follow a
    # fault.
    allowed_faults: Sequence[str]
    label_counter: count[int] = field(default_factory=lambda: count(1), repr=False)


class StepGenerator:
    """Draws the links, counts, durations and labels of steps, based on the nodes' settings."""

    def __init__(self, draw: DrawIndex, config: FuzzConfig) -> None:
        self._draw = draw
        self.config = config
        self.nodes = tuple(config.settings)

    def draw_choice[T](self, *options: T) -> T:
        return draw_choice(self._draw, options)

    def draw_one_in(self, denominator: int) -> bool:
        return draw_choice(self._draw, range(denominator)) == denominator - 1

    def get_peers(self, node: str) -> list[str]:
        return [peer.name for peer in self.config.settings[node].mesh.peers]

    def draw_link(self) -> tuple[str, str]:
        """Draw a `(follower, peer)` pair. If no node has peers, return the first and last node."""
        links = [(node, peer) for node in self.nodes for peer in self.get_peers(node)]
        return self.draw_choice(*links) if links else (self.nodes[0], self.nodes[-1])

    def draw_event_count(self, node: str) -> int:
        """Draw an event count that is either small or close to the ring size of `node`."""
        ring_size = self.config.settings[node].events.ring_size
        if ring_size > 20 and not self.draw_one_in(3):
            return self.draw_choice(1, 2, 3, 7)
        boundaries = (1, 2, ring_size - 2, ring_size - 1, ring_size, ring_size + 1, 2 * ring_size + 1)
        return max(1, min(MAX_BURST, self.draw_choice(*boundaries)))

    def draw_short_delay(self) -> Seconds:
        """Draw a delay so short that the previous step's work is still in progress or has only just been saved."""
        return Seconds(self.draw_choice(0.001, 0.004, 0.008, 0.02, 0.1, 0.3, 0.5, 0.51, 1, 1.1, 2))

    def draw_duration(self, node: str) -> Seconds:
        """Draw a duration at or near one of the feed timeouts or backoff delays of `node`."""
        feed = self.config.settings[node].mesh.feed
        boundaries_s = (
            *(feed.backoff_min_s, 2 * feed.backoff_min_s, 4 * feed.backoff_min_s),
            *(feed.answer_timeout_s, feed.heartbeat_s, feed.backoff_max_s, feed.idle_timeout_s),
            feed.idle_timeout_s + feed.answer_timeout_s,
            *(feed.idle_timeout_s + 2 * feed.answer_timeout_s, 2 * feed.idle_timeout_s),
        )
        boundary_s = feed.old_peer_retry_s if self.draw_one_in(60) else self.draw_choice(*boundaries_s)
        return Seconds(max(0.001, round(boundary_s + self.draw_choice(0, 0.01, -0.01, 1, -0.25), 3)))

    def make_label(self, prefix: str) -> str:
        return f"{prefix}-{next(self.config.label_counter)}"
