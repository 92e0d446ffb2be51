"""Encoders and vision checkpoints, against transformers on one text or image at a time."""

import io
import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from headrace_backends.contract.checkpoints import head_of
from tests.backends.served_models import Model
from tests.backends.worker_side import open_backend, parameters
from tests.server.running_server import run_headrace

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "river", "mill", "wheel", "turns"]
TEXTS = ["a mill", "a river turns a mill wheel"]
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TINY |= {"initializer_range": 0.5}


def column(values):
    return np.array([[each.encode() if isinstance(each, str) else each] for each in values], object)


def picture(width=40, height=30):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 4), np.uint8)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


class Tiny:
    def __init__(self, folder, architecture, **options):
        torch.manual_seed(0)
        kind = getattr(transformers, architecture)
        if kind.main_input_name == "pixel_values":
            options |= {"image_size": 16, "patch_size": 8}
            self.reader = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
        else:
            options |= {"vocab_size": len(WORDS), "max_position_embeddings": 16, "pad_token_id": 0}
            self.reader = transformers.BertTokenizer({word: at for at, word in enumerate(WORDS)})
        self.model = kind(kind.config_class(**TINY, **options)).eval()
        self.folder = folder / "checkpoint"
        self.model.save_pretrained(self.folder)
        self.reader.save_pretrained(self.folder)
        self.files = {each.name: each.read_bytes() for each in self.folder.iterdir()}

    @torch.no_grad()
    def __call__(self, *given, model=None):
        return (model or self.model)(**self.reader(*given, return_tensors="pt"))


@pytest.fixture(autouse=True)
def torch_keeps_its_threads(monkeypatch):
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def modules(*kinds):
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]
    return {"modules.json": json.dumps(listed)}


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda s: s.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode_lasttoken": True}, lambda states: states[-1]),
        ({"pooling_mode": "max"}, lambda states: states.amax(0)),
    ],
)
def test_embeddings_are_pooled_as_the_checkpoint_says_whatever_the_padding(
    tmp_path, settings, pool
):
    tiny = Tiny(tmp_path, "BertModel")
    files = tiny.files | modules("Transformer", "Pooling", "Normalize")
    backend = open_backend(tmp_path, None, files | {"Pooling/config.json": json.dumps(settings)})
    batch = backend.batch(*({"text": column([text])} for text in TEXTS))
    for text, outputs in zip(TEXTS, batch, strict=True):
        want = pool(tiny(text).last_hidden_state[0])
        assert_close(outputs["embedding"][0], want / want.norm())


@pytest.mark.parametrize(("family", "words"), [("Bert", 14), ("Roberta", 13)])
def test_a_masked_language_model_embeds_and_long_text_is_cut(tmp_path, family, words):
    tiny = Tiny(tmp_path, f"{family}ForMaskedLM")
    backend = open_backend(tmp_path, parameters(pooling="cls"), tiny.files)
    want = tiny("mill " * words, model=tiny.model.base_model).last_hidden_state[:, 0]
    assert_close(backend(text=column(["mill " * 100]))["embedding"], want)


def test_a_classifier_gives_scores_and_a_label(tmp_path):
    tiny = Tiny(tmp_path, "BertForSequenceClassification", id2label={0: "x", 1: "y", 2: "z"})
    backend = open_backend(tmp_path, None, tiny.files)
    outputs, logits = backend(text=column(TEXTS)), torch.cat([tiny(each).logits for each in TEXTS])
    assert_close(outputs["scores"], logits.softmax(1))
    assert outputs["label"].tolist() == [["xyz"[at]] for at in logits.argmax(1)]
    with pytest.raises(Exception, match="must be UTF-8"):
        backend(text=column([b"\xff"]))


def test_a_cross_encoder_is_served_from_its_folder(start_server, tmp_path):
    tiny = Tiny(tmp_path, "BertForSequenceClassification", num_labels=1)
    server = start_server(tiny.folder, "--served-model-name=ranker", "--max-num-seqs=5")
    model = Model(server, "ranker", tiny.folder)
    pairs = model.start({"text": column(["a river"] * 2), "text_pair": column(TEXTS)})
    assert_close(model.infer({"text": column(TEXTS[:1])})["logits"], tiny(TEXTS[0]).logits)
    logits = torch.cat([tiny("a river", each).logits for each in TEXTS])
    assert_close(pairs.outputs()["logits"], logits)
    assert_close(pairs.outputs()["scores"], logits.sigmoid())
    assert model.config()["max_batch_size"] == 5
    refused = run_headrace("serve", tiny.folder, "--quantization=int8")
    assert "--quantization is for LLMs" in refused.stderr


def test_a_corrupt_image_fails_only_its_own_request(load, tmp_path):
    tiny = Tiny(tmp_path, "ViTForImageClassification")
    config = """
        backend: "huggingface" max_batch_size: 4
        dynamic_batching { max_queue_delay_microseconds: 100000000 }"""
    model = load(config, {"1/model.json": json.dumps({"model": str(tiny.folder)})})
    images = picture(), picture()[:200], b"text", picture(1, 500)
    good, *bad = [model.start({"image": column([each])}) for each in images]
    want = tiny(Image.open(io.BytesIO(picture())).convert("RGB")).logits
    assert_close(good.outputs()["logits"], want)
    for answer, reason in zip(bad, ("truncated", "none of JPEG", "too thin"), strict=True):
        assert reason in answer.error().message()
        assert answer.error().status() == "StatusCode.INVALID_ARGUMENT"


def test_a_bare_vision_model_embeds(tmp_path):
    tiny = Tiny(tmp_path, "ViTModel")
    want = tiny(Image.open(io.BytesIO(picture())).convert("RGB")).pooler_output
    backend = open_backend(tmp_path, None, tiny.files)
    assert_close(backend(image=column([picture()]))["embedding"], want)


def renamed(architecture):
    return lambda files: {"config.json": files["config.json"].replace(b"BertModel", architecture)}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda files: {"model.safetensors": files["model.safetensors"][:-9]}, "cannot load"),
        (renamed(b"BertForSequenceClassification"), "lacks 2 of the weights"),
        (renamed(b"BertForQuestionAnswering"), "neither an encoder nor a classifier"),
        (lambda files: {"tokenizer.json": None}, "tokenizer"),
        (lambda files: modules("Transformer", "Dense"), "modules.json has Dense"),
        (lambda files: modules("Pooling"), "set the parameter pooling"),
    ],
)
def test_a_checkpoint_that_would_answer_wrongly_is_refused(tmp_path, change, reason):
    files = Tiny(tmp_path, "BertModel").files
    files = {name: data for name, data in (files | change(files)).items() if data}
    with pytest.raises(Exception, match=reason):
        open_backend(tmp_path, None, files)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"architectures": ["LlamaForCausalLM"]},
        {"architectures": ["GPT2LMHeadModel"]},
        {"architectures": ["Gemma3ForConditionalGeneration"]},
        {"architectures": ["ChatGLMModel"], "auto_map": {"AutoModelForCausalLM": "own.Model"}},
    ],
)
def test_a_language_model_stays_one(config):
    assert head_of(config) == "language model"


@pytest.mark.slow
def test_a_sentence_transformer_is_served_by_its_name(start_server):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    server = start_server(name)
    body = {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [2, 1], "data": TEXTS}]}
    (output,) = server.http.post(f"/v2/models/{name}/infer", json=body).json()["outputs"]

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).requires_grad_(False)
    for text, got in zip(TEXTS, np.reshape(output["data"], (2, 384)), strict=True):
        want = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        assert_close(got, want / want.norm())


def test_pickled_weights_are_read_only_when_they_are_allowed(tmp_path):
    tiny = Tiny(tmp_path, "BertModel")
    torch.save(tiny.model.state_dict(), pickled := io.BytesIO())
    files = tiny.files | {"pytorch_model.bin": pickled.getvalue()}
    del files["model.safetensors"]
    with pytest.raises(Exception, match="weights are pickled"):
        open_backend(tmp_path, "", files)
    backend = open_backend(tmp_path, parameters(allow_pickle="true"), files)
    (embedding,) = backend(text=column(TEXTS[:1])).values()
    assert_close(embedding, tiny(TEXTS[:1]).last_hidden_state.mean(1))
