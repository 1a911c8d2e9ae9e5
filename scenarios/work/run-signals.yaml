name: Signals and user tasks
about: >-
  A signal resumes the runs that are waiting for it now, or only those of one workflow. A user task ends
  once. Concurrent requests do not change that, even while a commit is slow.
nodes:
  a:
    workflows:
      first: {steps: [{waitFor: go}, {sleep: 30s}]}
      second: {steps: [{waitFor: go}, {waitFor: go}]}
      review: {steps: [{userTask: Check}, {userTask: Sign off}]}
      sender: {steps: [{emit: go}]}
steps:
  - request: {node: a, path: /api/workflows/signal/go, body: {}, answer: {resumed: 0}} # not buffered
  - run: {node: a, workflow: first, as: first}
  - run: {node: a, workflow: second, as: second}
  - request: {node: a, path: /metrics, answer: "feedmesh_runs 2.0"}
  - request: {node: a, path: /api/workflows/signal/go, body: {workflowId: first}, answer: {resumed: 1}}
  - expect: {node: a, root: second, type: resumed, count: 0}
  - run: {node: a, workflow: sender}
  - expect: {node: a, root: second, type: paused, count: 2, within: 1s}

  # The second signal arrives while the effect of the first is being committed.
  - diskFault: {node: a, latency: 2s}
  - request: {node: a, path: /api/workflows/signal/go, body: {}, answer: {resumed: 1}, background: true}
  - wait: 500ms
  - request: {node: a, path: /api/workflows/signal/go, body: {}, answer: {resumed: 0}}
  - heal: all
  - expect:
      node: a
      root: second
      kind: run
      sequence: [created, paused, resumed, ok, paused, resumed, ok, completed]
      within: 5s
  - expect: {node: a, root: first, type: completed, within: 40s}

  - run: {node: a, workflow: review, as: review}
  - expect: {node: a, root: review, kind: task, type: created, within: 1s}
  - submit: {node: a, run: review, as: check}
  - request: {node: a, path: "/user-tasks/{check.ref}/cancel", body: {}, status: 409}
  - submit: {node: a, run: review, as: signoff}
  - request: {node: a, path: "/user-tasks/{signoff.ref}/submit", body: {}, status: 409}
  - expect: {node: a, root: review, kind: task, sequence: [created, submitted, created, submitted]}
  - request: {node: a, path: "/runs/{review.ref}", answer: {status: completed, steps: [{status: ok}, {status: ok}]}}
  - request: {node: a, path: /metrics, answer: "feedmesh_runs 0.0"}
