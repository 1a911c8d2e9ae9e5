"""Resolves `all` and `random` in a step to node names."""

from msgspec.structs import replace

from feedmesh.sim.scenario import steps
from feedmesh.sim.scenario.steps import ALL, OUTSIDE, RANDOM
from feedmesh.sim.world.context import RunContext

# For these steps, `all` and `random` select among all nodes. For `start` they select among the stopped nodes,
# and for other steps among the running nodes.
_ALLOWS_STOPPED_NODES = (
    steps.Expect,
    steps.Upgrade,
    steps.Configure,
    steps.Skew,
    steps.DiskFault,
    steps.Backup,
    steps.Restore,
    steps.DeleteData,
)


def expand_step(step: steps.Step, run: RunContext) -> list[steps.Step]:
    """Return one copy of `step` per execution, with `all` and `random` replaced by node names."""
    if not isinstance(step, steps.NodeStep):
        return [step]
    return [
        expanded
        for node in _select_nodes(step, run)
        for expanded in _expand_other_nodes(replace(step, node=node), run)
    ]


def _select_nodes(step: steps.NodeStep, run: RunContext) -> list[str]:
    nodes = run.get_other_nodes(step.peer) if isinstance(step, steps.Send) and step.peer else list(run.setups)
    must_be_running = not isinstance(step, steps.Start)
    eligible = [
        node
        for node in nodes
        if isinstance(step, _ALLOWS_STOPPED_NODES) or run.world.is_running(node) == must_be_running
    ]
    # If no node is eligible, select among all of them, so that the step fails with a specific error.
    return run.select_nodes(step.node, eligible or nodes or list(run.setups))


def _expand_other_nodes(step: steps.NodeStep, run: RunContext) -> list[steps.Step]:
    others = run.get_other_nodes(step.node)
    match step:
        case steps.Send(peer=str(peer)):
            listed = [listed.name for listed in run.setups[step.node].settings.mesh.peers]
            # If the node has no peers, `all` or `random` is sent as the peer name, and the node rejects it.
            return [replace(step, peer=name) for name in run.select_nodes(peer, listed or [peer])]
        case steps.Request(from_=str(source)) | steps.StartReader(from_=str(source)):
            return [replace(step, from_=name) for name in run.select_nodes(source, others or [OUTSIDE])]
        case steps.Expect():
            # `from` and `peer` are filters here: `all` matches every node, so it is not expanded.
            if step.from_ == RANDOM:
                publisher = run.rng.choice(list(run.setups.values()))
                step = replace(step, from_=publisher.settings.node.name)
            if step.peer == RANDOM:
                step = replace(step, peer=run.rng.choice(others or [ALL]))
    return [step]
