"""Handlers for the steps that inject and remove faults on links, nodes and disks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, permutations
from typing import Any

import trio

from feedmesh.actors.settings.document import DocumentError, build_document
from feedmesh.sim.scenario import steps
from feedmesh.sim.scenario.dump import format_step
from feedmesh.sim.trace import records
from feedmesh.sim.trace.records import Link
from feedmesh.sim.world.context import RunContext, StepContext
from feedmesh.sim.world.interface import LinkFault, StepError


async def run_partition(step: steps.Partition, context: StepContext) -> None:
    run = context.run
    groups: Sequence[Sequence[str]] = step.groups
    if step.random:
        nodes = run.rng.sample(list(run.setups), len(run.setups))
        boundaries = [0, *sorted(run.rng.sample(range(1, len(nodes)), step.random - 1)), len(nodes)]
        groups = [nodes[start:end] for start, end in pairwise(boundaries)]
    links = [(a, b) for one, other in permutations(groups, 2) for a in one for b in other]
    resolved_step = steps.Partition(groups=tuple(map(tuple, groups)), mode=step.mode)
    await impair_links(
        run, links, steps.Cut(from_=steps.ALL, to=steps.ALL, mode=step.mode), format_step(resolved_step)
    )


async def run_link_fault(step: LinkFault, context: StepContext) -> None:
    await impair_links(context.run, resolve_links(step, context.run), step, format_step(step))


async def impair_links(run: RunContext, links: list[Link], fault: LinkFault, text: str) -> None:
    kind = fault.mode if isinstance(fault, steps.Cut) else "proxy" if fault.verb == "proxy" else "degrade"
    run.world.add_record(records.Faulted(run.world.now(), links, kind, text))
    run.impaired_links |= dict.fromkeys(links)
    await run.world.impair_links(links, fault)


async def run_heal(step: steps.Heal, context: StepContext) -> None:
    run = context.run
    await heal_links(run, [link for link in resolve_links(step, run) if link in run.impaired_links])
    if step.from_ == step.to == steps.ALL:
        heal_disks(run)


async def heal_links(run: RunContext, links: list[Link]) -> None:
    if links:
        for link in links:
            del run.impaired_links[link]
        run.world.add_record(records.Healed(run.world.now(), links))
        await run.world.heal_links(links)


def resolve_links(step: steps.LinkStep, run: RunContext) -> list[Link]:
    sources = run.select_nodes(step.from_, run.get_other_nodes(step.to))
    return [(a, b) for a in sources for b in run.select_nodes(step.to, run.get_other_nodes(a)) if a != b]


async def run_stop(step: steps.Stop | steps.Crash, context: StepContext) -> None:
    async with context.run.lifecycle_locks[context.node]:
        context.run.require_running(context.node)
        await context.run.world.stop_node(context.node, crash=isinstance(step, steps.Crash))


async def run_start(_: steps.Step, context: StepContext) -> None:
    run = context.run
    async with run.lifecycle_locks[context.node]:
        context.mark_effective()
        if not run.world.is_running(context.node):
            await run.world.start_nodes([run.setups[context.node]])


async def run_restart(step: steps.RestartingStep, context: StepContext) -> None:
    run, node = context.run, context.node
    if isinstance(step, steps.Restore) and node not in run.backed_up_nodes:
        raise StepError(f"{node} has no backup: add `backup: {node}` before this step")
    async with run.lifecycle_locks[node]:
        if run.world.is_running(node):
            await run.world.stop_node(node, crash=isinstance(step, steps.Restart) and step.crash)
        if isinstance(step, steps.Upgrade):
            run.setups[node] = replace(run.setups[node], version=step.to)
        elif isinstance(step, steps.Restore | steps.DeleteData):
            from_backup = isinstance(step, steps.Restore)
            run.world.replace_data(node, from_backup=from_backup)
            run.world.add_record(records.DataReplaced(run.world.now(), node, from_backup))
        elif step.set:
            _change_settings(run, node, step.set)
    await trio.sleep(step.down_s)
    await run_start(step, context)


async def run_configure(step: steps.Configure, context: StepContext) -> None:
    """Change the node's settings and reload them. A stopped node reads them when it next starts."""
    run, node = context.run, context.node
    async with run.lifecycle_locks[node]:
        old_token = run.setups[node].settings.auth.token
        _change_settings(run, node, step.set)
        if run.world.is_running(node):
            await run.world.update_setup(run.setups[node])
            response = await run.send_request(node, node, "POST", "/reload", None, old_token)
            if response.status != 200:
                raise StepError(f"POST /reload on {node} returned {response}")


def _change_settings(run: RunContext, node: str, change: Mapping[str, Any]) -> None:
    try:
        document = build_document(change, "set")
        run.setups[node] = run.setups[node].apply_change(document, run.scenario, run.world.get_url)
    except DocumentError as error:
        raise StepError(str(error)) from None


async def run_pause(step: steps.Pause, context: StepContext) -> None:
    async with context.run.lifecycle_locks[context.node]:  # waits for a start or a stop in progress
        context.run.require_running(context.node)
    await context.run.world.pause_node(context.node, step.duration_s)


async def run_disk_fault(step: steps.DiskFault, context: StepContext) -> None:
    """Add the faults of `step` to those that the disk has. A new latency replaces the old one."""
    run, node = context.run, context.node
    old = run.disk_faults.get(node, records.DiskChanged(0, node))
    run.disk_faults[node] = new = records.DiskChanged(
        run.world.now(),
        node,
        float(step.latency_s or old.latency_s),
        step.full or old.full,
        step.io_error or old.io_error,
    )
    run.world.add_record(new)
    run.world.set_disk_faults(new)


def heal_disks(run: RunContext) -> None:
    for node in run.disk_faults:
        healthy = records.DiskChanged(run.world.now(), node)
        run.world.set_disk_faults(healthy)
        run.world.add_record(healthy)
    run.disk_faults.clear()


async def run_backup(_: steps.Backup, context: StepContext) -> None:
    run = context.run
    run.world.add_record(records.BackedUp(run.world.now(), context.node))
    run.world.back_up_data(context.node)
    run.backed_up_nodes.add(context.node)


async def run_skew(step: steps.Skew, context: StepContext) -> None:
    world = context.run.world
    world.skew_clock(context.node, step.by_s)
    context.run.clock_offsets_s[context.node] += step.by_s
    world.add_record(records.Skewed(world.now(), context.node, float(step.by_s)))
