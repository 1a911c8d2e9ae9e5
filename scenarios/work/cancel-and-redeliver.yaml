name: A task runs once, and not after its cancellation
about: >-
  Two runs deploy on a peer while their node crashes. One gets its signal early, and the other is canceled in the
  peer's queue. Then a message is delivered twice, with a restart in between.
nodes:
  a:
    workflows:
      release:
        steps:
          - {agent: deployer, peer: b, message: "Deploy {{version}}", timeout: 10m}
          - {waitFor: verified}
  b:
    agents: {deployer: {takes: 20s, maxConcurrent: 1}}
steps:
  - run: {node: a, workflow: release, input: {version: 1}, as: first}
  - wait: 1s
  - run: {node: a, workflow: release, input: {version: 2}, as: second}
  # The signal is stored, because the first run is still deploying.
  - signal: {node: a, name: verified, run: first}
  - wait: 1s
  # After the restart, both steps attach to the tasks that b already has.
  - restart: {node: a, crash: true}
  - wait: 2s
  # The second deploy is still in b's queue.
  - cancelWork: {node: a, target: second}
  - wait: 1m
  - expect: {node: a, kind: run, type: completed, root: first}
  - expect: {node: b, type: "task:started", count: 1}
  - message: {node: b, agent: deployer, id: delivery-1}
  - wait: 30s
  - restart: b
  - message: {node: b, agent: deployer, id: delivery-1}
  - expect: {node: b, type: "task:started", count: 2}
