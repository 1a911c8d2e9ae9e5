"""Runs a scenario in a `World`: the nodes, network and clock that the steps act on.

These modules work on any `World`, so the same scenario runs on simulated nodes and on real processes:

    interface.py         the `World` protocol
    runner.py            the phases of a run, from the first boot to the end of the settling period
    context.py           the state that the steps of one run share
    target_selection.py  resolves `all` and `random` to node names
    traffic.py           the steps that send requests to a node
    faults.py            the steps that inject and remove faults
    frames.py            the `injectFrame` step
    readers.py           the `startReader` step
    expect.py            the `expect` step
    event_index.py       an index of each node's events and log lines, and the step labels that refer to it

These implement the simulated world:

    simulated.py         the in-memory network and its machines
    machine.py           one node's runtime, boots and crashes
    extra_fault.py       injects one fault at an exact commit or time
    disk.py              a machine's in-memory database
    faulty_database.py   slow, full and failing disks
    recorder.py          records connections in the trace
    app_monitor.py       calls the user's invariant, and copies the apps' state
    watchdog.py          ends a run in which simulated time no longer advances
    node_limits.py       applies a scenario's `limits`
    stored_events.py     finds the events that a process committed but did not dispatch
    stub_agents.py       agents that follow a fixed script
    stub_consumers.py    consumers that count their events
    suspension.py        suspends the tasks of a paused or crashed node
    determinism.py       runs trio with a seeded scheduler
    clock.py             a clock that advances to the next deadline when all tasks are blocked

trio has no public API for what the last three do. Its private names are used there and nowhere else, the
project caps trio's version, and tests fail if scheduling stops being seeded or the clock stops advancing.
"""
