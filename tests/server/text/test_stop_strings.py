from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.text.stop_strings import StopMatcher

seeded = settings(derandomize=True, max_examples=250)
stop_lists = st.lists(st.text("ab日", min_size=1, max_size=4), min_size=1, max_size=3)
piece_lists = st.lists(st.text("ab日c", max_size=4), max_size=12)


def by_definition(text, stops, free_from=0):
    """Reads one character at a time, and cuts at the first stop that is complete."""
    for end in range(free_from + 1, len(text) + 1):
        if lengths := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            return text[: end - max(lengths)], True
    return text, False


def streamed(pieces, stops, barred_pieces=0):
    matcher, sent = StopMatcher(stops), ""
    for place, piece in enumerate(pieces):
        text, stopped = matcher.feed(piece, may_stop=place >= barred_pieces)
        sent += text
        if stopped:
            return sent, True
    return sent + matcher.flush(), False


@seeded
@given(piece_lists, stop_lists)
def test_the_result_does_not_depend_on_the_pieces(pieces, stops):
    assert streamed(pieces, stops) == by_definition("".join(pieces), stops)


@seeded
@given(piece_lists, stop_lists, st.integers(0, 6))
def test_a_stop_counts_only_if_it_ends_once_stopping_is_allowed(pieces, stops, barred):
    expected = by_definition("".join(pieces), stops, free_from=len("".join(pieces[:barred])))
    assert streamed(pieces, stops, barred) == expected


@seeded
@given(st.text("ab日c", max_size=12), stop_lists)
def test_only_the_start_of_a_stop_is_ever_held_back(text, stops):
    sent, stopped = StopMatcher(stops).feed(text)
    assert stopped or any(stop.startswith(text[len(sent) :]) for stop in stops)
