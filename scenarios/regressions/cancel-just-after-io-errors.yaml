name: A run is cancelled just after I/O errors
about: The node accepts the run at once, but dispatches its events only when the history retries its commit.
nodes:
  a: {events: {history: true}, workflows: {review: {steps: [{userTask: Sign off}]}}}
steps:
  - diskFault: {node: a, ioError: true}
  - publish: a
  - heal: all
  - run: {node: a, workflow: review, as: review}
  - cancel: {node: a, run: review}
  - expect: {node: a, kind: task, type: canceled, within: 1s}
