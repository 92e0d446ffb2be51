"""Jinja's sandbox, which keeps a template from Python's insides, with limits on time and size."""

import functools
import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

_T = TypeVar("_T")

_MAX_CHARACTERS = 128 << 20
_MAX_WIDTH = 1 << 16
_MAX_NUMBER_BITS = 1 << 14
# What an item of a list counts for, beside its own size.
_ITEM = 64
_STEPS_PER_LOOK = 16
_TAKE_A_WIDTH = frozenset(
    ("center", "ljust", "rjust", "zfill", "expandtabs", "to_bytes")
) | frozenset(("indent", "tojson", "batch", "slice", "round"))
_WATCHED = _TAKE_A_WIDTH | {"join", "replace", "format", "format_map"}
_WIDE_FIELD = re.compile(r"(?:%[-+ #.]*|:[^{}]{0,8}?)\d{6}")


class TemplateLimitError(Exception):
    pass


class _Budget(threading.local):
    steps = 0
    ends_at = math.inf


_budget = _Budget()


class _Joined(list[Any]):
    """It knows its size, so a list that is made longer at each message is not measured anew."""

    def __init__(self, left: list[Any], right: list[Any]) -> None:
        self._size = _size(left) + _size(right)
        _check(self._size)
        super().__init__(left + right)


class BoundedEnvironment(ImmutableSandboxedEnvironment):
    # Those that are intercepted are also not worked out while the template is compiled.
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def bounded(self, source: str) -> jinja2.Template:
        """For `render_within`. The filters must all have been added."""
        self.globals.pop("lipsum", None)
        self.filters.update({n: _watched(n, f) for n, f in self.filters.items() if n in _WATCHED})
        self.filters.update({"in steps": _in_steps, "measured": _measured})
        return self.from_string(_Metering().visit(self.parse(source)).set_environment(self))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "+" and isinstance(left, list) and isinstance(right, list):
            return _Joined(left, right)
        if operator == "+":
            return _measured(context, left + right)
        if operator == "%":
            _check_arguments("format", (left,))
        elif isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length()
            _check(bits * right if operator == "**" else bits, _MAX_NUMBER_BITS)
        elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            _check(count * _size(repeated))
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        _step()
        if (name := getattr(function, "__name__", None)) in _WATCHED:
            owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
            arguments = tuple(map(_listed, arguments))
            _check_arguments(name, (owner, *arguments, *named.values()))
        return super().call(context, function, *arguments, **named)


def render_within(cpu_s: float, template: jinja2.Template, variables: Mapping[str, object]) -> str:
    _budget.ends_at = time.thread_time() + cpu_s
    pieces, size = [], 0
    try:
        for piece in template.generate(variables):
            _check(size := size + len(piece))
            pieces.append(piece)
    finally:
        _budget.ends_at = math.inf
    return "".join(pieces)


class _Metering(NodeTransformer):
    """Every loop looks at the clock, and whatever can double a value has its result measured."""

    def generic_visit(self, node: nodes.Node, *arguments: Any, **named: Any) -> nodes.Node:
        node = super().generic_visit(node, *arguments, **named)
        if isinstance(node, nodes.For):
            node.iter = _through("in steps", node.iter)
        elif isinstance(node, nodes.AssignBlock):
            node.filter = _through("measured", node.filter)
        elif isinstance(node, nodes.Concat | nodes.List | nodes.Dict) or (
            isinstance(node, nodes.Tuple) and node.ctx == "load"
        ):
            return _through("measured", node)
        return node


def _through(name: str, value: nodes.Node | None) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None, lineno=value.lineno if value else 1)


# Filters that take the context are never run by the compiler.
@jinja2.pass_context
def _in_steps(_: Context, items: Iterable[_T]) -> Iterator[_T]:
    for item in items:
        _step()
        yield item


@jinja2.pass_context
def _measured(_: Context, value: _T) -> _T:
    _check(_size(value))
    return value


def _watched(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def watched(*arguments: Any, **named: Any) -> Any:
        arguments = tuple(map(_listed, arguments))
        # Jinja gives some filters their surroundings first.
        own = arguments[hasattr(function, "jinja_pass_arg") :]
        _check_arguments(name, (*own, *named.values()))
        return function(*arguments, **named)

    return watched


def _listed(value: object) -> object:
    return list(value) if isinstance(value, Iterator) else value


def _check_arguments(name: str, given: tuple[Any, ...]) -> None:
    """Before a call whose result can be far larger than its arguments. The subject is first."""
    subject, *others = given
    if name in _TAKE_A_WIDTH:
        _check(max((abs(each) for each in others if isinstance(each, int)), default=0), _MAX_WIDTH)
    elif name == "replace":
        if len(others) > 1 and isinstance(subject, str) and isinstance(others[0], str):
            _check(subject.count(others[0]) * _size(others[1]))
    elif name == "join":
        # As a method the separator is first, and as a filter the items are.
        if len(lengths := [len(each) for each in given if isinstance(each, str | list)]) > 1:
            _check(lengths[0] * lengths[1])
    elif isinstance(subject, str) and _WIDE_FIELD.search(subject):
        _check(math.inf)


def _size(value: object) -> int:
    """Roughly, as text: what a list holds twice counts twice."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, list | tuple | dict):
        _step()
        if isinstance(value, _Joined):
            return value._size
        return sum(
            _ITEM + _size(each) for each in (value.values() if isinstance(value, dict) else value)
        )
    return 0


def _step() -> None:
    _budget.steps += 1
    if not _budget.steps % _STEPS_PER_LOOK and time.thread_time() > _budget.ends_at:
        raise TemplateLimitError("it takes too long")


def _check(size: float, limit: int = _MAX_CHARACTERS) -> None:
    if size > limit:
        raise TemplateLimitError("it makes something too large")
