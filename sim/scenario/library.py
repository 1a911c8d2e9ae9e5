"""Finds scenario files, including the bundled ones."""

from pathlib import Path

from feedmesh.actors.settings.document import Document
from feedmesh.sim.scenario.types import ScenarioError

_BUNDLED_DIRECTORY = (Path(__file__).parents[1] / "bundled").resolve()  # in a checkout, a link to scenarios/

SUFFIXES = (".yaml", ".yml")
STARTER = Path(__file__).with_name("starter.yaml")


def list_scenario_files(directory: Path) -> list[Path]:
    """Return the scenario files under `directory`, recursively, sorted by path."""
    return sorted(path for path in directory.rglob("[!.]*") if path.suffix.lower() in SUFFIXES)


def list_bundled() -> dict[str, Path]:
    """Return the path of each bundled scenario by name, which is the file name without its suffix."""
    return {path.stem: path for path in list_scenario_files(_BUNDLED_DIRECTORY)}


def find_bundled(name: str) -> Path:
    paths = list_bundled()
    if name in paths:
        return paths[name]
    if Path(name).suffix in (*SUFFIXES, ".json") or Path(name).name != name:
        raise ScenarioError(f"{name}: no such file")
    raise ScenarioError(
        str(Document(None, "").make_unknown_name_error("file or bundled scenario", name, paths))
    )
