"""/v1/embeddings and /v1/rerank, through the real client and against sentence-transformers."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from openai.types import CreateEmbeddingResponse
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize

from tests.server.running_server import RunningServer
from tests.tensor_models import ECHO, echo_config, write_model
from tests.tiny_encoders import MAX_TOKENS, WIDTH, save_encoder, save_sentence_model

TEXTS = ["a river turns a mill wheel", "mill", "a wheel turns"]
LONG = "river " * 20 + "mill " * 20

FULL_BATCHES_ONLY = """backend: "huggingface" max_batch_size: 8
dynamic_batching { max_queue_delay_microseconds: 100000000 }"""
# A text's embedding is its length and its first byte. It takes no batches.
OWN_CONFIG = """backend: "python"
input { name: "text" data_type: TYPE_STRING dims: [1] }
output { name: "embedding" data_type: TYPE_FP32 dims: [2] }"""
OWN_MODEL = """
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        (text,) = pb_utils.get_input_tensor_by_name(requests[0], "text").as_numpy()
        vector = np.array([len(text), text[0] if text else np.nan], np.float32)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("embedding", vector)])]
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("encoders")


@pytest.fixture(scope="module")
def library(repository):
    return save_sentence_model(repository / "embed/1", after=[Normalize()])


@pytest.fixture(scope="module")
def server(repository, library):
    save_encoder(repository / "rank/1", "BertForSequenceClassification", num_labels=1)
    files = {"1/model.json": json.dumps({"model": str(repository / "embed/1")})}
    write_model(repository, "patient", FULL_BATCHES_ONLY, files)
    write_model(repository, "own", OWN_CONFIG, {"1/model.py": OWN_MODEL})
    write_model(repository, "echo", echo_config(), {"1/model.py": ECHO})
    with RunningServer(f"--model-repository={repository}") as running:
        yield running.wait_until_ready()


def embed(server, given, model="embed", dimensions=openai.omit, **extra):
    """The client's own base64 does not pass its own strict check, so this asks for floats."""
    return server.openai.embeddings.create(
        model=model, input=given, encoding_format="float", dimensions=dimensions, extra_body=extra
    )


def vectors(response):
    assert [each.index for each in response.data] == list(range(len(response.data)))
    return np.array([each.embedding for each in response.data])


def rerank(server, **fields):
    body = {"model": "rank", "query": "a mill", "documents": TEXTS} | fields
    return server.http.post("/v1/rerank", json=body)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_a_server_with_no_llm_still_prints_the_apis_address(server):
    assert server.wait_for_output(r"API +(\S+)\n")[1] == f"{server.url}/v1"


def test_a_string_a_list_and_token_ids_give_the_librarys_embeddings(server, library):
    theirs, ids = library.encode(TEXTS), library.tokenizer(TEXTS)["input_ids"]
    for given, count in ((TEXTS[0], 1), (TEXTS, 3), (ids[0], 1), (ids, 3)):
        response = embed(server, given, user="harmless")
        assert_close(vectors(response), theirs[:count])
        tokens = sum(map(len, ids[:count]))
        assert (response.usage.prompt_tokens, response.usage.total_tokens) == (tokens, tokens)
        assert response.model == "embed"


def test_more_texts_than_a_batch_holds_keep_their_order(server, library):
    texts = [f"{'mill ' * (at * 7 % 11)}{'wheel ' * (at % 9)}" for at in range(1100)]
    assert_close(vectors(embed(server, texts)), library.encode(texts))


def test_base64_has_the_same_numbers_and_is_what_the_client_asks_for_by_itself(server):
    floats = vectors(embed(server, TEXTS))
    body = {"model": "embed", "input": TEXTS, "encoding_format": "base64"}
    data = server.http.post("/v1/embeddings", json=body).json()["data"]
    assert_close(
        [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in data], floats
    )
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as plain:
        response = plain.embeddings.create(model="embed", input=TEXTS)
    assert_close(
        vectors(CreateEmbeddingResponse.model_validate(response.to_dict(), strict=True)), floats
    )


def test_dimensions_cut_the_vector_and_a_unit_vector_stays_one(server, library):
    theirs = library.encode(TEXTS, truncate_dim=5, normalize_embeddings=True)
    assert_close(vectors(embed(server, TEXTS, dimensions=5)), theirs)
    assert vectors(embed(server, "abc", model="own", dimensions=1)).tolist() == [[3]]


def test_a_long_input_is_cut_only_if_that_is_asked_for(server, library):
    with pytest.raises(
        openai.BadRequestError, match=f"42 tokens, but the model takes {MAX_TOKENS}"
    ):
        embed(server, ["mill", LONG])
    cut = embed(server, LONG, truncate_prompt_tokens=-1)
    assert_close(vectors(cut), library.encode([LONG]))
    assert cut.usage.prompt_tokens == MAX_TOKENS
    end = embed(server, LONG * 9999, truncate_prompt_tokens=4, truncation_side="left")
    assert_close(vectors(end), library.encode(["mill mill"]))
    assert embed(server, [5] * 99, truncate_prompt_tokens=7).usage.prompt_tokens == 7


def test_clients_share_a_batch_and_a_bad_one_fails_alone(server, library):
    texts = ["wheel " * count for count in range(1, 8)]
    with ThreadPoolExecutor(8) as clients:
        bad, *good = [clients.submit(embed, server, text, "patient") for text in (LONG, *texts)]
    assert_close(np.concatenate([vectors(each.result()) for each in good]), library.encode(texts))
    assert isinstance(bad.exception(), openai.BadRequestError)
    (stats,) = server.http.get("/v2/models/patient/stats").json()["model_stats"]
    assert stats["execution_count"] == 1


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"input": []}, 400, "1 to 2048 items; got 0"),
        ({"input": ["a"] * 2049}, 400, "1 to 2048 items; got 2049"),
        ({"input": ["a", 5]}, 400, "input[1]"),
        ({"input": [[5], []]}, 400, "must have a token"),
        ({"input": [5, -1]}, 400, ">= 0"),
        ({"input": [True]}, 400, "got `bool`"),
        ({"input": [5, 9906]}, 400, "9906 is not among the model's 10"),
        ({"input": [5] * 99}, 400, "has 99 tokens"),
        ({"input": "a" * 3000}, 400, "has 3000 characters"),
        ({"input": None}, 400, "'input'"),
        ({"dimensions": 0}, 400, "'dimensions'"),
        ({"dimensions": WIDTH + 1}, 400, f"embeddings have {WIDTH}"),
        ({"encoding_format": "int8"}, 400, "'encoding_format'"),
        ({"truncate_prompt_tokens": 99}, 400, f"at most the model's {MAX_TOKENS}"),
        ({"truncate_prompt_tokens": 2}, 400, "no room for text"),
        ({"add_special_tokens": False}, 400, "'add_special_tokens' is not supported"),
        ({"use_activation": False}, 400, "'use_activation' is not supported"),
        ({"model": "none"}, 404, "does not exist"),
        ({"model": "rank"}, 400, "no FP32 output 'embedding'"),
        ({"model": "echo"}, 400, "no BYTES input 'text'"),
        ({"model": "own", "input": [5]}, 400, "takes text, not token ids"),
        ({"model": "own", "input": ""}, 500, "not finite"),
    ],
)
def test_a_bad_request_is_told_the_cause(server, fields, status, cause):
    response = server.http.post("/v1/embeddings", json={"model": "embed", "input": "a"} | fields)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]


def test_any_model_with_the_same_tensors_embeds(server):
    response = embed(server, ["abc", "z"], model="own")
    assert vectors(response).tolist() == [[3, ord("a")], [1, ord("z")]]


def test_encoders_are_listed_as_models(server):
    assert {each.id for each in server.openai.models.list()} == {"embed", "patient", "rank", "own"}
    assert server.openai.models.retrieve("rank").id == "rank"


def test_documents_are_ordered_by_the_cross_encoders_scores(server, repository):
    ranker = CrossEncoder(str(repository / "rank/1"), device="cpu")
    theirs, answer = ranker.rank("a mill", TEXTS), rerank(server).json()
    results = answer["results"]
    assert [each["index"] for each in results] == [each["corpus_id"] for each in theirs]
    assert_close([each["relevance_score"] for each in results], [each["score"] for each in theirs])
    assert [each["document"] for each in results] == [{"text": TEXTS[e["index"]]} for e in results]
    pairs = ranker.tokenizer(["a mill"] * 3, TEXTS)["input_ids"]
    assert answer["usage"]["total_tokens"] == sum(map(len, pairs))

    objects = [{"text": text} for text in TEXTS]
    best = rerank(server, documents=objects, top_n=2, return_documents=False).json()["results"]
    assert best == [
        {key: each[key] for key in ("index", "relevance_score")} for each in results[:2]
    ]
    (cut,) = rerank(server, documents=LONG, truncate_prompt_tokens=-1).json()["results"]
    assert_close(cut["relevance_score"], ranker.predict(("a mill", LONG)))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"documents": []}, "1 to 2048 items"),
        ({"documents": [{"image": "x"}]}, "'documents[0].text' is required"),
        ({"documents": [LONG]}, "has 45 tokens"),
        ({"query": "a" * 40000, "documents": ["a"] * 2000}, "too long for 2000 documents"),
        ({"top_n": -1}, "'top_n'"),
        ({"max_tokens_per_doc": 5}, "'max_tokens_per_doc' is not supported"),
        ({"model": "embed"}, "no BYTES input 'text_pair'"),
    ],
)
def test_a_bad_rerank_request_is_told_the_cause(server, fields, cause):
    response = rerank(server, **fields)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


@pytest.mark.slow
def test_real_models_answer_as_in_sentence_transformers(start_server, tmp_path):
    names = {
        "embed": "sentence-transformers/all-MiniLM-L6-v2",
        "rank": "cross-encoder/ms-marco-MiniLM-L6-v2",
    }
    for name, model in names.items():
        files = {"1/model.json": json.dumps({"model": model})}
        write_model(tmp_path, name, 'backend: "huggingface"', files)
    server = start_server(f"--model-repository={tmp_path}")
    texts = ["Water turns the mill's wheel.", "  Ça coûte 3 €! 水車 ", "A long tale. " * 50]
    ours = vectors(embed(server, texts))
    cosines = (ours * SentenceTransformer(names["embed"], device="cpu").encode(texts)).sum(1)
    assert cosines == pytest.approx([1, 1, 1], abs=1e-5)
    results = rerank(server, documents=texts).json()["results"]
    theirs = CrossEncoder(names["rank"], device="cpu").rank("a mill", texts)
    assert_close([each["relevance_score"] for each in results], [each["score"] for each in theirs])
