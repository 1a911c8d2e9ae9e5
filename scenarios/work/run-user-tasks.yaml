name: User tasks and missing values
about: >-
  A step that names a missing value fails its run. A condition on a missing value skips any step but an
  approval. A user task records who submitted it.
nodes:
  a:
    agents: {echo: {builtin: echo}}
    workflows:
      incomplete: {steps: [{agent: echo, message: "build {{branch}}"}]}
      untitled: {steps: [{userTask: "Release {{version}}"}]}
      review:
        steps:
          - {userTask: Skipped, if: {region: us}}
          - {userTask: "Release to {{region}}", if: {stage: production}}
          - {emit: never, if: {stage: production}}
          - {emit: approved, if: approved}
steps:
  - run: {node: a, workflow: incomplete, as: incomplete}
  - run: {node: a, workflow: untitled, as: untitled}
  - expect: {node: a, root: incomplete, sequence: [created, failed]}
  - expect: {node: a, root: untitled, sequence: [created, failed]}
  - request: {node: a, path: "/runs/{incomplete.ref}", answer: {status: failed, steps: [{error: "no value for `branch`"}]}}

  - run: {node: a, workflow: review, input: {region: eu}, as: review}
  - expect: {node: a, root: review, kind: task, summary: Release to eu, count: 1}
  - submit: {node: a, run: review, by: sam, values: {approved: true}}
  - request:
      node: a
      path: /runs/{review.ref}
      answer:
        status: completed
        steps: [{status: skipped}, {title: Release to eu, submittedBy: sam}, {status: skipped}, {status: ok}]
