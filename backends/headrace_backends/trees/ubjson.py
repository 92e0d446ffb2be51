"""Whether a UBJSON document is all there. XGBoost reads past the end of one that is not."""

_INTEGER_BYTES = {b"i": 1, b"U": 1, b"I": 2, b"l": 4, b"L": 8}
_VALUE_BYTES = {**_INTEGER_BYTES, b"d": 4, b"D": 8, b"C": 1, b"T": 0, b"F": 0, b"Z": 0}


def check_whole(data: bytes) -> None:
    """Raises ValueError if it is not."""
    if _skip_value(data, 0) > len(data):
        raise _broken()


def _broken() -> ValueError:
    return ValueError("it is not a whole UBJSON model")


def _skip_value(data: bytes, at: int) -> int:
    """Gives the place after it, which may lie beyond the end."""
    marker, at = data[at : at + 1], at + 1
    if marker in _VALUE_BYTES:
        return at + _VALUE_BYTES[marker]
    if marker == b"S":
        return sum(_count(data, at))
    if marker == b"[":
        return _skip_array(data, at)
    if marker != b"{":
        raise _broken()
    while data[at : at + 1] != b"}":
        at = _skip_value(data, sum(_count(data, at)))
    return at + 1


def _skip_array(data: bytes, at: int) -> int:
    if data[at : at + 1] == b"$":
        if (size := _VALUE_BYTES.get(data[at + 1 : at + 2])) is None:
            raise _broken()
        count, at = _count(data, at + 3)
        return at + count * size
    if data[at : at + 1] == b"#":
        count, at = _count(data, at + 1)
        for _ in range(count):
            at = _skip_value(data, at)
        return at
    while data[at : at + 1] != b"]":
        at = _skip_value(data, at)
    return at + 1


def _count(data: bytes, at: int) -> tuple[int, int]:
    """A length, and the place after it."""
    if (size := _INTEGER_BYTES.get(data[at : at + 1])) is None:
        raise _broken()
    end = at + 1 + size
    return int.from_bytes(data[at + 1 : end], "big"), end
