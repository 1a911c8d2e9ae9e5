"""The replay: a run as one self-contained HTML page. Its JavaScript and CSS are in `page/`.

The page only draws. Every count, cause and state on it is computed here, from `sim.report.analysis`.

structs      the base class of the page's data
bursts       groups a node's events into the bars on its lane
node_view    one node: its boots, events, ring, history and consumers
feed_view    one follower and one peer: link states, deliveries, losses and the cursor
timeline     the scenario's steps, and the entries that the user steps through
findings     the problems and losses at the top of the page
replay_data  all of those together
bundle       combines the page's modules, style sheets and data into one file
"""

from pathlib import Path

from feedmesh.sim.report.html.bundle import bundle_page
from feedmesh.sim.report.html.replay_data import build_replay_data
from feedmesh.sim.result import Result

_PAGE = Path(__file__).parent / "page" / "index.html"


def render_replay(result: Result) -> str:
    return bundle_page(_PAGE, build_replay_data(result))
