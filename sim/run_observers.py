"""Passes each simulation to the pytest plugin. This module imports nothing, so that pytest starts quickly."""

from collections.abc import Callable
from typing import Any

# Each is called with the `Result` and the keyword arguments of `simulate`.
observers: list[Callable[[Any, dict[str, Any]], None]] = []
