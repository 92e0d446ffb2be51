"""Compiles a grammar as a worker would, so that a bad one reaches none.

llguidance overflows its stack on a long chain of rules, and can take minutes over a large schema or
GBNF. So all but short grammars are tried in a process of their own, which is this module.
"""

import functools
import hashlib
import re
import resource
import subprocess
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from llguidance.gbnf_to_lark import gbnf_to_lark

from headrace.text.grammar.errors import GrammarError
from headrace.text.grammar.threads import leave_quick_thread

_MOST_BYTES = 1 << 19
_IN_PROCESS_BYTES = 1 << 12
_MOST_CPU_S = 5
# Each rule and each bracket may take llguidance a few KiB deeper into its stack.
_IN_PROCESS_DEPTH = 200
# A worker's thread has as little as 2 MiB, under `ulimit -s unlimited`. What passes here fits that.
_STACK_BYTES = 3 << 19
_KEPT_VERDICTS = 4096
_KEPT_TRANSLATIONS = 16
_LONGEST_CAUSE = 300

_TOO_LARGE = f"it is larger than {_MOST_BYTES >> 10} KiB"
_TOO_COMPLEX = "it is too complex to compile"
_UNREADABLE = "it is neither Lark with a rule 'start' nor GBNF: "

# llguidance's own test takes quadratic time over blank lines, and holds the GIL meanwhile.
_SIGN_OF_LARK = re.compile(r"^[ \t]*(%llguidance\b|[?!]?start[ \t]*:)", re.MULTILINE)
_GBNF_ESCAPE = re.compile(r"\\(?:\\|([][])|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))")
_PLACE = re.compile(r"^(at )?\d+\(\d+\): |failed to compile JSON schema: |; following special.*")
_QUOTED_SOURCE = re.compile(r"\n +\d+ \|.*|\n<non-verbose/>", re.DOTALL)

_verdicts: OrderedDict[bytes, str] = OrderedDict()
_lock = threading.Lock()


class _Bytes:
    """A vocabulary that can spell anything, and two special tokens: the end, and any marker."""

    MARKER_ID = 257
    eos_token_id, bos_token_id = 256, None
    special_token_ids = (256, MARKER_ID)
    tokens = (*(bytes([byte]) for byte in range(256)), b"<|headrace:end|>", b"<|headrace:marker|>")

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


def with_any_marker(grammar: str) -> str:
    """The grammar, for a vocabulary that lacks the model's tokens."""
    return re.sub(r"<\[\d+\]>", f"<[{_Bytes.MARKER_ID}]>", grammar)


def as_lark(text: str) -> str:
    """Of Lark or GBNF. It may block for seconds, and raises GrammarError."""
    if len(text) > _MOST_BYTES:
        raise GrammarError(_TOO_LARGE)
    lark = text if _SIGN_OF_LARK.search(text) else _translation(text)
    if lark == _TOO_COMPLEX or lark.startswith(_UNREADABLE):
        raise GrammarError(lark)
    return lark


def fault_in(grammar: str) -> str:
    """Why no worker could follow it, or nothing. It may block for seconds."""
    data = grammar.encode()
    if len(data) > _MOST_BYTES:
        return _TOO_LARGE
    digest = hashlib.blake2b(data).digest()
    with _lock:
        if digest in _verdicts:
            _verdicts.move_to_end(digest)
            return _verdicts[digest]
    fault = _safely(_compile, grammar)
    with _lock:
        _verdicts[digest] = fault
        if len(_verdicts) > _KEPT_VERDICTS:
            _verdicts.popitem(last=False)
    return fault


@functools.cache
def _vocabulary() -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_Bytes()), slices=[])


def _compile(grammar: str) -> str:
    limits = LLParserLimits(verbose_errors=False)
    matcher = LLMatcher(_vocabulary(), grammar, log_level=0, limits=limits)
    matcher.compute_bitmask()
    if (error := matcher.get_error()).startswith("NoExtension"):
        return "no text matches it"
    if error.startswith("panic"):  # at one of its own limits, and with a stack trace
        return _TOO_COMPLEX
    if "coerce_one_of" in error:  # which no request can set
        return "the members of a oneOf may overlap, so use anyOf"
    return " ".join(_PLACE.sub("", _QUOTED_SOURCE.sub("", error)).split())[:_LONGEST_CAUSE]


@functools.lru_cache(_KEPT_TRANSLATIONS)
def _translation(gbnf: str) -> str:
    return _safely(_translate, gbnf)


def _translate(gbnf: str) -> str:
    try:
        return gbnf_to_lark(_GBNF_ESCAPE.sub(_plainer, gbnf))
    except Exception as error:  # the converter raises nothing narrower
        return _UNREADABLE + str(error).partition("\n")[0][:200]


def _plainer(escape: re.Match[str]) -> str:
    """The converter drops a code's leading zeros, and leaves brackets escaped in a string."""
    bracket, digits = escape[1], escape[2] or escape[3]
    if not (bracket or digits):
        return escape[0]
    code = ord(bracket) if bracket else int(digits, 16)
    if 0xD800 <= code <= 0xDFFF:
        raise ValueError(f"{escape[0]} is half of a character")
    return f"\\x{code:02x}" if code < 0x100 else chr(code)


def _safely(work: Callable[[str], str], text: str) -> str:
    data = text.encode()
    if len(data) <= _IN_PROCESS_BYTES and sum(map(data.count, b"\r\n([")) <= _IN_PROCESS_DEPTH:
        return work(text)
    leave_quick_thread()
    command = [sys.executable, "-P", "-m", __name__, work.__name__]
    result = subprocess.run(command, input=data, capture_output=True, check=False)
    if result.returncode > 0:
        raise RuntimeError(f"cannot check a grammar: {result.stderr.decode(errors='replace')}")
    return _TOO_COMPLEX if result.returncode else result.stdout.decode()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (_MOST_CPU_S, _MOST_CPU_S))
    threading.stack_size(_STACK_BYTES)
    from concurrent.futures import ThreadPoolExecutor

    outcome = ThreadPoolExecutor().submit(globals()[sys.argv[1]], sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(outcome.result().encode())
