import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders

from headrace.text.detokenizer import Detokenizer, Spellings

seeded = settings(derandomize=True, max_examples=150)


@pytest.fixture(scope="module")
def byte_level(byte_level_folder):
    return Tokenizer.from_file(str(byte_level_folder / "tokenizer.json"))


def pieces_of(tokenizer, token_ids, continues=False):
    stream = Detokenizer(Spellings(tokenizer), continues=continues)
    return [*map(stream.step, token_ids), stream.flush()]


def test_every_byte_level_token_is_spelt_as_the_tokenizer_does(byte_level):
    stream = Detokenizer(Spellings(byte_level), continues=False)
    for token_id in range(byte_level.get_vocab_size()):
        assert stream.step(token_id) + stream.flush() == byte_level.decode([token_id])


@seeded
@given(st.lists(st.integers(0, 300) | st.integers(0, 60000)))
def test_any_byte_level_ids_decode_as_they_do_whole(byte_level, token_ids):
    assert "".join(pieces_of(byte_level, token_ids)) == byte_level.decode(token_ids)


@seeded
@given(st.text(" thea.é日🙂\n\ufffd") | st.text())
def test_sentencepiece_text_decodes_as_it_does_whole(sentencepiece, text):
    token_ids = sentencepiece.encode(text).ids
    assert "".join(pieces_of(sentencepiece, token_ids)) == sentencepiece.decode(token_ids)


@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
def test_a_split_character_arrives_whole(kind, request):
    tokenizer = request.getfixturevalue(kind)
    pieces = pieces_of(tokenizer, tokenizer.encode("𓀀").ids)
    assert len(pieces) > 2
    assert [piece for piece in pieces if piece] == ["𓀀"]


def test_an_unfinished_character_is_flushed_and_spoils_nothing_before_it(sentencepiece):
    token_ids = sentencepiece.encode("日日").ids[:-1]
    assert "".join(pieces_of(sentencepiece, token_ids)) == "日\ufffd"


@pytest.mark.parametrize("decoder", [None, decoders.Metaspace()])
def test_a_leading_space_is_kept_only_after_other_text(sentencepiece, decoder):
    tokenizer = Tokenizer.from_str(sentencepiece.to_str())
    tokenizer.decoder = decoder or tokenizer.decoder
    token_ids = tokenizer.encode("the a").ids
    assert "".join(pieces_of(tokenizer, token_ids, continues=True)) == " the a"
    assert "".join(pieces_of(tokenizer, token_ids, continues=False)) == "the a"
