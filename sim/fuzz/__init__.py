"""The fuzzer: generates scenarios, runs them, and shrinks each failure to a minimal scenario.

strategy        draws a mesh, a subset of the fault kinds and a list of episodes, with or without hypothesis
mesh            generates the nodes, with their versions, ring sizes, agents and workflows
generator       draws the random values, biased toward boundary values
faults          generates episodes: short step sequences that combine traffic with faults
traffic         generates the steps that send requests to nodes
workload        mixes in the steps of the user's `workload_strategy`
restoration     generates the final steps, which end the faults that would otherwise persist
preconditions   adds or removes steps so that every step can be executed
shrink          minimizes a failing scenario
app_shrink      minimizes a failure of the user's app
parallel_shrink minimizes a failure whose runs are slow, on several workers
port            generates and runs examples for another implementation
target          what a campaign tests: a version of the node, a port or an app
corpus          stores interesting examples between campaigns
coverage        the rare states that a campaign should reach
search          generates examples from a seed, and classifies and shrinks their failures
campaign        runs many examples in parallel
sweep           reruns one scenario with an extra fault at each commit and each packet
failure_report  writes a failure as a scenario file and an HTML replay
"""

from feedmesh.sim.fuzz.strategy import scenarios

__all__ = ["scenarios"]
