"""Black-box conformance tests for any running implementation of the protocol.

target    the HTTP client for the node under test, and the exceptions for the outcomes other than `passed`
rules/    the rules, one function each, grouped by topic
report    runs the rules, and formats the results as JSON and JUnit XML
"""

from feedmesh.sim.conformance.report import (
    AgentNotListedError,
    Finding,
    Report,
    TargetUnreachableError,
    check_conformance,
)
from feedmesh.sim.conformance.target import TargetNode

__all__ = [
    "AgentNotListedError",
    "Finding",
    "Report",
    "TargetNode",
    "TargetUnreachableError",
    "check_conformance",
]
