"""Encoders with random weights, saved by sentence-transformers itself."""

import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "river", "mill", "wheel", "turns"]
WIDTH = 16
MAX_TOKENS = 24


def save_encoder(folder, architecture="BertModel", **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 24, "vocab_size": len(WORDS), "max_position_embeddings": 32}
    model = kind(kind.config_class(**sizes, pad_token_id=0, initializer_range=0.5, **settings))
    with torch.no_grad():
        # They start at zero, which would hide their being left out.
        for name, weight in model.named_parameters():
            if name.endswith("bias"):
                weight.normal_(0, 0.3)
    model.save_pretrained(folder)
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocabulary, model_max_length=MAX_TOKENS).save_pretrained(folder)
    return folder


def save_sentence_model(folder, architecture="BertModel", pooling=None, after=(), **options):
    """Returns it as sentence-transformers loads it."""
    encoder = modules.Transformer(str(save_encoder(folder, architecture)))
    parts = [encoder, modules.Pooling(WIDTH, **pooling or {}), *after]
    SentenceTransformer(modules=parts, device="cpu", **options).save(
        str(folder), create_model_card=False
    )
    return SentenceTransformer(str(folder), device="cpu")
