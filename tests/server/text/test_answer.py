import pytest

from headrace.text.answer import Answer, Stops
from headrace.text.detokenizer import Detokenizer, Spellings


@pytest.fixture
def answer_of(sentencepiece):
    def answer_of(letters, engine_finish, stops=(), min_tokens=0):
        detokenizer = Detokenizer(Spellings(sentencepiece), continues=True)
        answer = Answer(detokenizer, Stops(stops, {sentencepiece.token_to_id("c")}, min_tokens))
        token_ids = [sentencepiece.token_to_id(letter) for letter in letters]
        delta = answer.extend(token_ids, engine_finish)
        return delta.text, delta.finish_reason, answer.token_count

    return answer_of


def test_tokens_after_a_stop_string_are_not_counted(answer_of):
    assert answer_of("abcdef", "length", ["cd"]) == ("ab", "stop", 4)


def test_a_stop_token_is_counted_but_not_shown(answer_of):
    assert answer_of("abc", "stop") == ("ab", "stop", 3)


def test_held_text_is_released_when_the_answer_ends(answer_of):
    assert answer_of("abc", None, ["bcd"]) == ("a", None, 3)
    assert answer_of("abc", "length", ["bcd"]) == ("abc", "length", 3)


def test_a_stop_string_waits_for_min_tokens(answer_of):
    assert answer_of("abcabc", None, ["b"], min_tokens=2) == ("abca", "stop", 5)


def test_an_unfinished_character_is_flushed_at_the_end(answer_of):
    assert answer_of(["a", "<0xE6>"], "length") == ("a\ufffd", "length", 2)
