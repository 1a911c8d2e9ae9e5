"""Parses `.env`. No error message includes a value, since most are secrets."""

import io
import os
import re
from collections.abc import Iterator, Mapping

lazy from dotenv.parser import parse_stream

from feedmesh.actors.settings import SettingsError

# Inside a quoted value, a line such as `NAME=value` means that a closing quote is missing above it. The last
# line of base64 text, such as `QUJD==`, does not match.
_ASSIGNMENT_LINE = re.compile(r"[\r\n][ \t]*(?:export +)?[A-Za-z_]\w* *= *[^=\s]")
_SHELL_EXPRESSION = re.compile(r"\$\$\{|\$\{(?P<braced>\w+)\}|\$(?P<bare>[A-Za-z_]\w*)|\$[{(]|^`.*`$")
_NAME = re.compile(r"[\w.-]+")


class DotenvVariables(Mapping[str, str]):
    """The variables of a `.env` file, overridden by the environment.

    A value that cannot be expanded raises `SettingsError` only when it is used, because other programs may
    share the file.
    """

    def __init__(self, data: bytes, source: str) -> None:
        self._values: dict[str, str | SettingsError] = dict(os.environ)
        try:
            text = data.decode("utf-8-sig")
        except UnicodeError:
            raise SettingsError(f"{source}: not UTF-8 text") from None
        if "\0" in text:
            raise SettingsError(f"{source}: not UTF-8 text")
        for name, value, original, is_invalid in parse_stream(io.StringIO(text, newline=None)):
            statement = original.string.lstrip()
            location = f"{source}:{original.line + original.string.removesuffix(statement).count('\n')}"
            if is_invalid or (name and not _NAME.fullmatch(name)):
                raise SettingsError(f"{location}: expected NAME=value, with each quote closed")
            if name is None or value is None:
                continue
            if _ASSIGNMENT_LINE.search(statement):
                raise SettingsError(f"{location}: the quote in the value of {name} is not closed on its line")
            if name not in os.environ:
                is_literal = statement.partition("=")[2].lstrip().startswith("'")
                try:
                    self._values[name] = value if is_literal else self._expand_references(value)
                except SettingsError as error:
                    self._values[name] = SettingsError(
                        f"{location}: {name}: {error}; for literal text, put the value in single quotes"
                    )

    def _expand_references(self, value: str) -> str:
        def substitute(expression: re.Match[str]) -> str:
            if expression[0] == "$${":
                return "${"
            if name := expression["braced"]:
                if name not in self:
                    raise SettingsError(
                        "it refers to a variable that is not set above it or in the environment"
                    )
                return self[name]
            if (name := expression["bare"]) and name not in self and expression[0] != value:
                return expression[0]  # a `$` inside a password
            raise SettingsError("of the shell's expressions, only ${NAME} is expanded")

        return _SHELL_EXPRESSION.sub(substitute, value)

    def __getitem__(self, name: str) -> str:
        if isinstance(value := self._values[name], SettingsError):
            raise value
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
