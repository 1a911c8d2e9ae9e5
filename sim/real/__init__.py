"""Runs a scenario on real node processes, which communicate over HTTP and are stopped with signals.

    node a ──HTTP──> relay a→b ──HTTP──> node b          one relay for each link, all in the runner
       └─ journal ───> trace <───┘ └──── journal ┘

run              one run: validation, execution and checking of the trace
plan             finds unsupported scenarios, and applies a subject file
features         detects the optional routes of an external command
adapt            adapts a scenario to an external command
optional_steps   finds the assertions that a correct port may fail
world            the `World` implementation that the steps run against
relay            the links: the simulated network and its faults, with a real socket at each end
trace_collector  merges journals and connection records into one trace during the run
machine          a node's directory and port
process          starts and stops a node's process
node             the entry point of that process
command          an external implementation that runs as a node
clock            the clock that all the processes share
idle_detection   advances the clock when every process is idle
lag              detects a machine that is too slow for a constant clock
pool             runs scenarios in parallel
signals          stops the processes before a signal ends the runner

This file imports nothing: each node process imports it, and should not pay for the runner's imports.
"""
