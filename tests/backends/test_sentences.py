"""The Hugging Face backend against sentence-transformers, on batches of mixed lengths."""

import json

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder
from sentence_transformers.sentence_transformer.modules import Dense, Normalize

from headrace_backends.huggingface import packed, padded
from tests.backends.worker_side import open_backend
from tests.tiny_encoders import WIDTH, save_encoder, save_sentence_model

TEXTS = ["a mill", "a river turns a mill wheel " * 3, "", "wheel [PAD] turns", "river " * 99]
PROMPT = {"prompts": {"query": "a river "}, "default_prompt_name": "query"}


@pytest.fixture(autouse=True)
def a_batch_takes_several_passes(monkeypatch):
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(packed, "_PASS_TOKENS", 20)
    monkeypatch.setitem(padded._PASS_TOKENS, "cpu", 8)


def backend_of(folder):
    model = {"model.json": json.dumps({"model": str(folder)})}
    return open_backend(folder.parent, 'backend: "huggingface"', model)


def column(texts):
    return np.array([[text.encode()] for text in texts], object)


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"architecture": "RobertaModel", "pooling": {"pooling_mode": "cls"}},
        {"architecture": "XLMRobertaModel", "truncate_dim": 5},
        {"architecture": "ElectraModel", "pooling": {"pooling_mode": "lasttoken"}},
        {"architecture": "MPNetModel", "after": [Normalize()]},
        {"pooling": {"pooling_mode": ("max", "mean_sqrt_len_tokens", "weightedmean")}},
        {"after": [Dense(WIDTH, 7), Dense(7, 5, False, None, use_residual=True), Normalize()]},
        PROMPT,
        PROMPT | {"pooling": {"pooling_mode": ("mean", "weightedmean"), "include_prompt": False}},
    ],
)
def test_embeddings_are_those_of_sentence_transformers(tmp_path, model):
    library = save_sentence_model(tmp_path / "saved", **model)
    answers = backend_of(tmp_path / "saved").batch(*({"text": column([text])} for text in TEXTS))
    ours = np.concatenate([each["embedding"] for each in answers])
    np.testing.assert_allclose(ours, library.encode(TEXTS, batch_size=1), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Bert", {}),
        ("Bert", {"sentence_transformers": {"activation_fn": "torch.nn.Identity"}}),
        ("XLMRoberta", {"sbert_ce_default_activation_function": "torch.nn.Tanh"}),
        ("Electra", {}),
    ],
)
def test_scores_are_those_of_a_cross_encoder(tmp_path, family, settings):
    kind = f"{family}ForSequenceClassification"
    folder = save_encoder(tmp_path / "saved", kind, num_labels=1, **settings)
    scores = backend_of(folder)(text=column(["a wheel"] * 5), text_pair=column(TEXTS))["scores"]
    theirs = CrossEncoder(str(folder), device="cpu").predict([("a wheel", text) for text in TEXTS])
    np.testing.assert_allclose(scores[:, 0], theirs, rtol=1e-3, atol=1e-4)


def test_a_checkpoint_cannot_name_code_to_run_as_its_activation(tmp_path):
    settings = {"num_labels": 1, "sbert_ce_default_activation_function": "os.abort"}
    with pytest.raises(Exception, match="is not one of torch"):
        backend_of(save_encoder(tmp_path / "saved", "BertForSequenceClassification", **settings))


def test_a_model_that_must_pad_runs_like_lengths_together():
    assert list(padded.by_length([3, 100, 4, 98, 50, 3], 8)) == [[1, 3], [4], [2, 0, 5]]
