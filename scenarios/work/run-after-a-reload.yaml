name: A run outlives its agent's configuration
about: >-
  A live run keeps its steps across a reload. If its agent is gone, the step runs on a peer that has the agent. The
  run stores that choice, so a crash does not start the task twice.
nodes:
  a:
    agents: {coder: {}}
    workflows:
      build: {steps: [{waitFor: go}, {agent: coder, message: Build it}]}
  b: {agents: {coder: {takes: 20s}}}
steps:
  - run: {node: a, workflow: build, as: build}
  - configure: {node: a, set: {agents: {coder: false}, workflows: {build: {steps: [{waitFor: go}]}}}}
  - signal: {node: a, name: go}
  - wait: 1s
  - request: {node: a, path: "/runs/{build.ref}", answer: {steps: [{}, {peer: b, status: running}]}}
  - request: {node: a, path: "/api/events?event=workflow.step.start", token: apiKey, answer: {events: [{}, {}]}}
  - restart: {node: a, crash: true, set: {agents: {coder: {}}}}
  - expect: {node: a, root: build, type: completed, within: 30s}
  - expect: {node: a, from: a, type: "task:started", count: 0}
  - expect: {node: b, from: b, type: "task:started", count: 1}
