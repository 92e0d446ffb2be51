"""Places in a model's configuration, by which an error finds its line."""

from collections.abc import Iterator

Field = tuple[str | int, ...]
"""The way to a field. A block's name is followed by its number: ("input", 1, "dims")."""

Faults = Iterator[tuple[Field, str]]
