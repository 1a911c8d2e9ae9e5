name: The builder is upgraded before production
nodes: [a, b, c]
defaults: {events: {history: true}}
steps:
  - restart: {node: a, set: {app: {version: 2}}}
  - publish: {node: a, kind: release, type: "release:request", summary: v1-preview}
