"""Reads a hand-written TOML file, so that each error has a line number and a suggestion."""

import contextlib
import dataclasses
import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn

import tomli

from torch_graft._errors import GraftError, nearest

Keys = tuple[str | int, ...]


def _stray_character(character: str) -> str:
    """Text that is pasted from a page brings no-break spaces and curly quotes, which look right."""
    if character.isascii():
        return ""
    return f"; type a plain character in place of the {unicodedata.name(character, 'odd one')}"


@dataclasses.dataclass(frozen=True)
class Node:
    """A value, and its path in the file."""

    path: Path
    source: str
    keys: Keys
    value: Any

    @classmethod
    def load(cls, path: Path) -> "Node":
        try:
            source = path.read_text(encoding="utf-8-sig")
            return cls(path, source, (), tomli.loads(source))
        except OSError as error:
            raise GraftError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            raise GraftError(f"{path}: save it as UTF-8, which TOML requires ({error})") from None
        except tomli.TOMLDecodeError as error:
            line = source.split("\n")[error.lineno - 1]
            raise GraftError(
                f"{path}:{error.lineno}: not valid TOML: {error.msg}, in {line!r}"
                f"{_stray_character(line[error.colno - 1 :][:1])}"
            ) from None

    def refuse(self, message: str) -> NoReturn:
        name = "".join(f" #{k + 1}" if isinstance(k, int) else f", {k}" for k in self.keys)
        raise GraftError(f"{self.path}:{self._line()}: in {name.lstrip(', ')}: {message}")

    def table(self, *optional: str, required: Collection[str] = ()) -> dict[str, "Node"]:
        self._expect(dict, "a table")
        fields = {key: self._child(key) for key in self.value}
        known = [*optional, *required]
        for key, field in fields.items():
            if key not in known:
                field.refuse(
                    f"unknown key {key!r}; did you mean {nearest(key, known)!r}? "
                    f"The keys here are {', '.join(known)}"
                )
        for key in required:
            if key not in fields:
                self.refuse(f"{key!r} is missing")
        return fields

    def items(self, may_be_empty: bool = True) -> list["Node"]:
        is_table = isinstance(self.value, dict)
        self._expect(list, f"[[{self.keys[-1]}]], in two brackets" if is_table else "a list")
        if not self.value and not may_be_empty:
            self.refuse("the list is empty")
        return [self._child(index) for index in range(len(self.value))]

    def text(self) -> str:
        self._expect(str, "text in quotes")
        if not self.value.strip():
            self.refuse("the text is empty")
        return str(self.value)

    def choice(
        self, kind: str, valid: Collection[str], synonyms: Mapping[str, str] | None = None
    ) -> str:
        """One of `valid`, which may be typed in any case. `synonyms` are in lower case."""
        name, synonyms = self.text().strip(), synonyms or {}
        if name in valid:
            return name
        meant = synonyms.get(name.lower(), name.lower())
        alike = [each for each in valid if each.lower() == meant]
        if len(alike) != 1:
            guess = nearest(name, [*valid, *synonyms])
            self.refuse(f"unknown {kind} {name!r}; did you mean {synonyms.get(guess, guess)!r}?")
        return alike[0]

    def amount(self) -> float:
        value = self._number(float)
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            self.refuse(f"expected a finite number of at least 0, not {self.value!r}")
        return float(value)

    def count(self, least: int, most: int) -> int:
        value = self._number(int)
        if type(value) is not int or not least <= value <= most:
            self.refuse(f"expected a whole number from {least} to {most}, not {self.value!r}")
        return value

    def _number(self, kind: type) -> Any:
        """The value, or the number that it has in quotes."""
        if isinstance(self.value, str):
            with contextlib.suppress(ValueError):
                return kind(self.value)
        return self.value

    def _expect(self, kind: type, wanted: str) -> None:
        if not isinstance(self.value, kind):
            self.refuse(f"expected {wanted}, not {self.value!r}")

    def _child(self, key: str | int) -> "Node":
        return Node(self.path, self.source, (*self.keys, key), self.value[key])

    def _line(self) -> int:
        """The parser keeps no positions, so this alters each word until the value changes."""
        node = self
        while isinstance(node.keys[-1], int) and isinstance(node.value, dict) and node.value:
            node = node._child(next(iter(node.value)))
        words = [key for key in reversed(node.keys) if isinstance(key, str)][:1]
        if isinstance(node.keys[-1], int) and isinstance(node.value, str) and node.value:
            words.insert(0, node.value)
        for word in words:
            for match in re.finditer(re.escape(word), self.source):
                if node._differs_in(f"{self.source[: match.end()]}_{self.source[match.end() :]}"):
                    return self.source.count("\n", 0, match.start()) + 1
        return 1

    def _differs_in(self, source: str) -> bool:
        try:
            value: Any = tomli.loads(source)
            for key in self.keys[:-1]:
                value = value[key]
        except (tomli.TOMLDecodeError, LookupError):
            return not isinstance(self.value, str) and isinstance(self.keys[-1], int)
        last = self.keys[-1]
        return last not in value if isinstance(last, str) else bool(value[last] != self.value)
