"""Work counted in lines of Python, which is the same on any machine under any load."""

import sys


def lines_run_by(work):
    lines, before = 0, sys.gettrace()

    def count(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return count

    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(before)
    return lines


def growth(prepare, size):
    """Of a unit's cost at ten times the size. `prepare(size)` gives that many units of work."""
    return lines_run_by(prepare(10 * size)) / 10 / lines_run_by(prepare(size))
