"""The settings types and their validation. Reading a config file from disk is done in `actors.host`."""

from feedmesh.actors.settings.duration import Seconds, format_duration, parse_duration
from feedmesh.actors.settings.types import (
    AgentSettings,
    FeedSettings,
    Peer,
    Settings,
    SettingsError,
    Subscription,
    Workflow,
    WorkflowStep,
)

__all__ = [
    "AgentSettings",
    "FeedSettings",
    "Peer",
    "Seconds",
    "Settings",
    "SettingsError",
    "Subscription",
    "Workflow",
    "WorkflowStep",
    "format_duration",
    "parse_duration",
]
