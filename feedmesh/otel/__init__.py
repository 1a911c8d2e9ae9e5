"""Exports roots as OpenTelemetry traces.

`spans` derives the spans of one root from its events. `tracker` does so for a live stream of many roots.
`otlp` sends them, and is the only module that needs the `otel` extra.
"""
