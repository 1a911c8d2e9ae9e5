"""Loads an app file: one Python file with the user's code, for both a real node and the simulator."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from feedmesh.actors.host.user_traceback import format_location, get_user_frames
from feedmesh.actors.node import App
from feedmesh.actors.work.task import Agent

# Not the file's own name, which could replace an imported module such as `queue`.
_MODULE_NAME = "feedmesh_app"
_SIGNATURES = {
    "app": "async def app(node)",
    "check_invariant": "def check_invariant(snapshot)",
    "check_result": "def check_result(result)",
}
# `check_invariants` is above this similarity to `check_invariant`, and `check_input` is below it.
_MISSPELLING_SIMILARITY = 0.88


class AppFileError(Exception):
    """The app file cannot be loaded. The message gives the location and the cause."""


@dataclass(frozen=True)
class AppFile:
    """The names that an app file defines. Each is optional."""

    path: Path
    app: App | None = None
    agents: Mapping[str, Agent] = field(default_factory=dict)
    blueprints: Sequence[Any] = ()
    workload_strategy: Any = None
    check_invariant: Callable[[Any], object] | None = None
    check_result: Callable[[Any], object] | None = None

    def __reduce__(self) -> tuple[Callable[[Path], AppFile], tuple[Path]]:
        """Pickle only the path, so that a worker process loads the file itself."""
        return _load_once, (self.path,)


APP_FILE_NAMES = tuple(it.name for it in fields(AppFile))[1:]


def load_app_file(path: Path) -> AppFile:
    """Execute the file at `path`, with its directory on `sys.path` as for a script. Raises `AppFileError`."""
    namespace = execute_file(path)
    values = {name: namespace[name] for name in APP_FILE_NAMES if namespace.get(name) is not None}
    for name in APP_FILE_NAMES:
        # A misspelled check would never run, and every run would pass.
        if name not in values and (similar := _find_misspelling(name, namespace)):
            raise AppFileError(f"{path}: `{similar}` is never used; did you mean `{name}`?")
    if not values:
        raise AppFileError(f"{path}: the file defines none of {', '.join(APP_FILE_NAMES)}")
    try:
        validate_functions(**{name: values.get(name) for name in _SIGNATURES})
        validate_agents(values.get("agents", {}))
    except TypeError as error:
        raise AppFileError(f"{path}: {error}") from None
    return AppFile(path, **values)


@cache
def _load_once(path: Path) -> AppFile:
    return load_app_file(path)


def _find_misspelling(name: str, namespace: Mapping[str, object]) -> str | None:
    if "_" not in name:
        return None  # `agent` and `blueprint` are ordinary variable names
    public_names = [it for it in namespace if not it.startswith("_") and it not in APP_FILE_NAMES]
    return next(iter(get_close_matches(name, public_names, 1, _MISSPELLING_SIMILARITY)), None)


def execute_file(path: Path) -> dict[str, Any]:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise AppFileError(f"{path}: {error.strerror}") from None
    module = sys.modules[_MODULE_NAME] = module_from_spec(
        ModuleSpec(_MODULE_NAME, SourceFileLoader(_MODULE_NAME, str(path)))
    )
    module.__file__ = str(path)
    if (directory := str(path.resolve().parent)) not in sys.path:
        sys.path.append(directory)  # last, so that a file in it cannot replace a module that feedmesh imports
    try:
        exec(compile(source, path, "exec"), vars(module))
    except SyntaxError as error:
        location = f"{error.filename or path}:{error.lineno or 1}"
        raise AppFileError(f"{location}: {type(error).__name__}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise AppFileError(f"{format_location(get_user_frames(error))}the file raised {error!r}") from None
    return vars(module)


def validate_functions(**functions: Any) -> None:
    """Raise `TypeError` unless each function, keyed by its name in an app file, can be called as specified."""
    for name, function in functions.items():
        if function is None:
            continue
        requirement = f"`{name}` must be a function like `{_SIGNATURES[name]}`"
        if inspect.iscoroutine(function):
            function.close()
            raise TypeError(f"{requirement}: pass {name}={function.__name__}, without calling it")
        if not callable(function):
            raise TypeError(f"{requirement}, got {function!r:.60}")
        if name != "app" and inspect.iscoroutinefunction(function):
            raise TypeError(f"{requirement}, without `async`")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{requirement}, without `yield`")
        if inspect.isfunction(function):
            try:
                inspect.signature(function, follow_wrapped=False).bind(None)
            except TypeError:
                raise TypeError(f"{requirement}, with exactly one required parameter") from None


def validate_agents(agents: object) -> None:
    """Raise `TypeError` unless `agents` maps agent ids to functions."""
    if not isinstance(agents, Mapping) or not all(
        isinstance(agent_id, str) and callable(agent) for agent_id, agent in agents.items()
    ):
        raise TypeError(
            f"`agents` must map agent ids to `async def` functions, as in {{'coder': coder}}, got {agents!r:.60}"
        )
