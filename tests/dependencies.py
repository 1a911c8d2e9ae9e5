"""Skips a test whose external program is missing, or fails it in CI."""

import os

import pytest


def require_dependency(dependency, description):
    if not dependency:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"this test requires {description}")
    return dependency
