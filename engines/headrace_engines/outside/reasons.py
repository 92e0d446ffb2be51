"""Why an outside engine cannot start, in one line."""

import difflib
from collections.abc import Iterable

from ..contract.launch import StartError

_MAX_CHARACTERS = 1000


def unknown_option(engine: str, name: str, known: Iterable[str]) -> StartError:
    close = difflib.get_close_matches(name, list(known), n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    return StartError(f"{engine} has no option {name!r}{hint}")


def reason_of(error: BaseException) -> str:
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        # Its own text quotes every argument, and ends in a link.
        text = "; ".join(
            ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
            for fault in error.errors()
        ).replace("Value error, ", "")
    elif isinstance(error, ValueError | RuntimeError | OSError) and str(error):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:_MAX_CHARACTERS]
