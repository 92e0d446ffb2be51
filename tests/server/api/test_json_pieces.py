"""A document that is parsed in pieces is the one that Python's parser finds in the whole."""

import json
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from headrace.core import json_body, json_pieces
from headrace.core.errors import BodyTooLargeError, InvalidRequestError

STRINGS = st.text('a,"\\[]{}é', max_size=5).map(lambda text: json.dumps(text, ensure_ascii=False))
# As text, so that a key may come twice.
TEXTS = st.recursive(
    STRINGS | st.sampled_from(["0", "null", " 1.5 "]),
    lambda inner: (
        st.lists(inner).map(lambda items: f"[{','.join(items)}]")
        | st.lists(st.tuples(STRINGS, inner).map(":".join)).map(lambda m: "{" + ",".join(m) + "}")
    ),
    max_leaves=20,
)


def whole(text):
    try:
        return json.loads(text.decode())
    except ValueError as error:
        raise InvalidRequestError(str(error)) from None


def outcome(parse, *arguments):
    try:
        return json.dumps(parse(*arguments))
    except InvalidRequestError:
        return None


@settings(max_examples=100)
@given(TEXTS, st.integers(0, 60), st.sampled_from(["", *',"\\[]{}:']))
@example('{"a":[1,2],"b":[3,4],"a":[5,[6,7],8],"b":9}', 0, "")
def test_any_cuts_give_the_same_document_or_the_same_refusal(text, place, stray):
    for data in (text.encode(), (text[:place] + stray + text[place:]).encode()):
        for size in (2, 3, 7, 20):
            with patch.object(json_pieces, "PIECE_BYTES", size):
                assert outcome(json_pieces.parse, data, whole, "It") == outcome(whole, data)


def test_the_parser_is_never_given_much_at_once():
    document, sizes = {"a": [{"b": [list(range(999))] * 300, "c": ["x,y"] * 99_999}]}, []

    def measured(text):
        sizes.append(len(text))
        return whole(text)

    assert json_pieces.parse(json.dumps(document).encode(), measured, "It") == document
    assert max(sizes) < json_pieces.PIECE_BYTES + 1000


def test_values_are_counted_but_not_the_commas_of_a_text(monkeypatch):
    monkeypatch.setattr(json_body, "_MAX_VALUES", 100_000)
    assert json_body.parse_object(json.dumps({"a": ["a,b"] * 100_000}).encode())
    with pytest.raises(BodyTooLargeError, match="100000 values"):
        json_body.parse_object(json.dumps({"a": [0] * 100_001}).encode())


def test_the_limits_count_no_bracket_in_a_string(monkeypatch):
    monkeypatch.setattr(json_pieces, "MAX_CONTAINERS", 1000)
    assert json_body.parse_object(b'{"a":%b"\\"%b"%b}' % (b"[" * 127, b"[" * 2000, b"]" * 127))
    with pytest.raises(BodyTooLargeError, match="1000 arrays and objects"):
        json_body.parse_object(json.dumps({"a": [[]] * 1000}).encode())
