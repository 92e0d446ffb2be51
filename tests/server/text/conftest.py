import json

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from tests.server.text.families import FAMILIES, PLAIN
from tests.server.text.speaker import Speaker


@pytest.fixture(scope="session")
def byte_level_folder():
    from tests.tiny_models import real_model

    return real_model()[1]


@pytest.fixture(scope="session")
def sentencepiece():
    """A small tokenizer built as Llama 2's is: ▁ for spaces, byte fallback, and a BOS."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("▁", "a"), ("▁", "▁"), ("▁", "é")]
    tokens += [*"▁abcdefghijklmnopqrstuvwxyzé.", *map("".join, merges)]
    vocabulary = {token: place for place, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(tokens[:3])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    return tokenizer


@pytest.fixture
def save_sentencepiece(sentencepiece, tmp_path):
    def save(**config):
        sentencepiece.save(str(tmp_path / "tokenizer.json"))
        config = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>"} | config
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "</s>"} | config))
        return tmp_path

    return save


@pytest.fixture(scope="session")
def speakers(tmp_path_factory):
    families = FAMILIES | {"plain": PLAIN}
    return {
        name: Speaker(each, tmp_path_factory.mktemp("family")) for name, each in families.items()
    }


@pytest.fixture(scope="session", params=FAMILIES)
def speaker(request, speakers):
    return speakers[request.param]
