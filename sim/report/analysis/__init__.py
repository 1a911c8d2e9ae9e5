"""Explains a run: what each follower received and lost, when, and why. `--json` and the replay page report it.

It reads the views that the checkers verified, and calls their functions to decide what is lost, reported or
retained, so it cannot contradict a violation. It runs only for a report, never during fuzzing.

timestamps  gives simultaneous records distinct times, which every other module here uses
faults      each fault of a link, process, disk or clock, as an interval
retention   what each node's ring and history hold over time
links       a follower's link state and its reason over time
losses      the events that a follower never received, with their cause
arrivals    the events that it received: live, late, again or out of order
run         `RunAnalysis`, which computes each of those once
cursors     a follower's cursor and its count of lost events over time
consumers   each consumer's progress over time
"""

from feedmesh.sim.report.analysis.run import FeedAnalysis, RunAnalysis

__all__ = ["FeedAnalysis", "RunAnalysis"]
