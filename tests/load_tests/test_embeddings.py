import uvloop

from load_tests.embeddings import ALONE, BATCHED, SERVER, Result, measure
from tests.tiny_encoders import MAX_TOKENS, save_sentence_model


def test_the_server_and_the_library_embed_the_same_texts(tmp_path):
    save_sentence_model(tmp_path)
    result = uvloop.run(measure(tmp_path, count=12, median_words=8, clients=4, runs=1))
    assert result.least_cosine > 0.9999
    assert len(result.tokens) == 12
    assert min(result.tokens) < max(result.tokens) <= MAX_TOKENS


def test_each_way_of_calling_the_library_has_its_own_verdict():
    text = Result({SERVER: [30], ALONE: [10], BATCHED: [25]}, [5, 9], 0.99).render()
    assert f"1.5x of {ALONE}: met" in text
    assert f"1.5x of {BATCHED}: **missed**" in text
    assert "0.9900000: **missed**" in text
