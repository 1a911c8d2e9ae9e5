"""A build hook that rejects a checkout whose symbolic links were written as text files."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LINKED_DIRECTORIES = ("feedmesh/actors", "feedmesh/sim", "feedmesh/transport", "feedmesh/sim/bundled")


class SymlinkCheckHook(BuildHookInterface):
    """Fails the build instead of producing a wheel that lacks most of the package."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for name in LINKED_DIRECTORIES:
            if not Path(self.root, name).is_dir():
                raise SystemExit(
                    f"cannot build feedmesh: {name} must be a symbolic link to a directory."
                    " Clone with `git clone -c core.symlinks=true`, on a file system that supports links."
                )
