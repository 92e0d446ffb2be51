"""Reads config.pbtxt, and knows the line of each of its fields."""

import difflib
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from google.protobuf import descriptor_pool, text_format

from headrace.core.config_fields import Field
from headrace.core.errors import OperatorError, quoted
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.settings_file import read_text

_TOKEN = re.compile(r"""\#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[\w.+-]+|\S""")


@dataclass(frozen=True)
class ConfigFile:
    config: ModelConfig
    origin: str
    text: str = ""

    @classmethod
    def read(cls, path: Path) -> Self:
        """A file that does not exist is an empty one."""
        text = read_text(path) if path.exists() else ""
        try:
            return cls(text_format.Parse(text, ModelConfig()), str(path), text)
        except RecursionError:
            raise OperatorError(f"{path}: its blocks are nested too deeply") from None
        except text_format.ParseError as error:
            line, reason = _explain(error, text)
            where = f"{path}, line {line}" if line else str(path)
            raise OperatorError(f"{where}: {reason}") from None

    def where(self, *field: str | int) -> str:
        """The file, and the line of the field or of the nearest block around it."""
        lines, _ = _field_lines(self.text)
        for length in range(len(field), 0, -1):
            if field[:length] in lines:
                return f"{self.origin}, line {lines[field[:length]]}"
        return self.origin


def _field_lines(text: str) -> tuple[dict[Field, int], list[int]]:
    """Also the lines of the blocks that are never closed. A map's entry is found by its key."""
    tokens = [
        (match[0], number)
        for number, line in enumerate(text.split("\n"), 1)
        for match in _TOKEN.finditer(line)
        if match[0][0] != "#"
    ]
    lines: dict[Field, int] = {}
    seen: Counter[Field] = Counter()
    outer: list[tuple[Field, str, int]] = []
    path: Field = ()
    name = ""
    for (token, line), (following, _) in itertools.pairwise([*tokens, ("", 0)]):
        if token in ("{", "<"):
            outer.append((path, name, line))
            field = (*path, name)
            path = (*field, seen[field])
            seen[field] += 1
            lines[path] = line
        elif token in ("}", ">") and outer:
            path, name, _ = outer.pop()
        elif token.isidentifier() and following in (":", "{", "<", "["):
            name = token
            lines.setdefault((*path, name), line)
        elif name == "key" and token[0] in "\"'":
            lines[*path[:-1], token[1:-1]] = line
    return lines, [line for _, _, line in outer]


def _explain(error: text_format.ParseError, text: str) -> tuple[int | None, str]:
    line = error.GetLine()
    source = text.split("\n")[line - 1].partition("#")[0] if line else ""
    reason = re.sub(r"^\d+(:\d+)? : ", "", str(error)).replace("headrace.v2.", "")
    if blank := re.search(r"\$\{\w+\}", source):
        return line, f"{blank[0]} is a template's blank: put a value in its place"
    if re.search("[\u2018\u2019\u201c\u201d]", source):
        return line, "it has typographic quotes: use plain ones"
    if source.lstrip().startswith(("//", "/*")):
        return line, "a comment must start with #"
    if unclosed := _field_lines(text)[1]:
        return unclosed[0], "the block that opens here is never closed"
    if unknown := re.search(r'"([\w.]+)" has no field named "(.*)"', reason):
        message = descriptor_pool.Default().FindMessageTypeByName(f"headrace.v2.{unknown[1]}")
        alike = difflib.get_close_matches(unknown[2], message.fields_by_name, n=1)
        fix = f"did you mean {alike[0]!r}?" if alike else "remove it"
        return line, f"unknown field {unknown[2]!r}; {fix}"
    if unknown := re.search(r'Enum type "([\w.]+)" has no value named (.*)\.$', reason):
        enum = descriptor_pool.Default().FindEnumTypeByName(f"headrace.v2.{unknown[1]}")
        choices = [name for name in enum.values_by_name if name != "TYPE_INVALID"]
        return line, f"{quoted(unknown[2])} is not a value here: write one of {', '.join(choices)}"
    if repeated := re.search(r'should not have multiple "(\w+)" fields', reason):
        return line, f"{repeated[1]} is given twice: remove one"
    return line, reason.removeprefix("'': ")
