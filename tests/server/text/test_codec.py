import importlib.util
import json
import shutil

import pytest
import transformers
from tokenizers import Tokenizer

from headrace.core.errors import ContextLengthError, InvalidRequestError, OperatorError
from headrace.core.generation import Chat, GenerateRequest, Message
from headrace.text.codec import TextCodec

MESSAGES = [
    {"role": "system", "content": "be <brief> & 'kind'"},
    {"role": "user", "content": " the 日本 🙂 {{ 1 + 1 }} é\n", "name": "ann"},
    {"role": "assistant", "content": "a 12 </s>"},
    {"role": "user", "content": ""},
]
PLAIN = "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
EVERY_FEATURE = """{{ bos_token }}{{ strftime_now('%Y') }}{{ pad_token }}{{ image_token }}
{% set seen = namespace(count=0) %}
{% for message in messages %}
    {% if message.role == 'system' %}{{ message | tojson(indent=1) }}{% continue %}{% endif %}
    {% if not message.content %}{% break %}{% endif %}
    {% set seen.count = seen.count + 1 %}
    {% generation %}{{ message.name }}{{ message.content | tojson }}{% endgeneration %}
{% endfor %}
{% if tools is none and add_generation_prompt %}{{ seen.count }}{% endif %}
"""


def encode(codec, prompt, context_tokens=10_000, vocab_size=100_000):
    if isinstance(prompt, list):
        prompt = Chat(tuple(Message(**message) for message in prompt))
    limits = {"vocab_size": vocab_size, "context_tokens": context_tokens}
    return codec.encode(GenerateRequest(prompt), **limits).token_ids


def assert_same_as_transformers(folder):
    reference, codec = transformers.AutoTokenizer.from_pretrained(folder), TextCodec(folder)
    for messages in (MESSAGES, MESSAGES[1:2]):
        assert encode(codec, messages) == reference.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False
        )
    assert encode(codec, "the 日本 <extra>") == reference.encode("the 日本 <extra>")
    assert codec.eos_token_id == reference.eos_token_id


def test_the_real_model_is_tokenised_as_transformers_does(byte_level_folder):
    if not TextCodec(byte_level_folder).can_chat:
        pytest.skip("the spare model has no chat template")
    assert_same_as_transformers(byte_level_folder)


def test_tokenizer_json_decides_where_a_transformers_class_has_other_rules(byte_level_folder):
    # SmolLM2 was trained with digits split off, which transformers' GPT2Tokenizer leaves out.
    text = "Steps:\n\n1.  22"
    as_saved = transformers.PreTrainedTokenizerFast.from_pretrained(byte_level_folder)
    assert encode(TextCodec(byte_level_folder), text) == as_saved.encode(text)


@pytest.mark.parametrize(
    "config",
    [
        {"chat_template": PLAIN},
        {"chat_template": EVERY_FEATURE, "pad_token": None, "image_token": "<extra>"},
        {
            "chat_template": [
                {"name": "tool_use", "template": "no"},
                {"name": "default", "template": PLAIN},
            ]
        },
        {"chat_template": PLAIN, "bos_token": {"__type": "AddedToken", "content": "<s>"}},
        {"chat_template": PLAIN, "additional_special_tokens": ["<extra>"]},
        {
            "chat_template": PLAIN,
            "eos_token": "<extra>",
            "added_tokens_decoder": {
                "2": {"content": "</s>", "special": True},
                "294": {"content": "<extra>", "special": True, "lstrip": True},
            },
        },
    ],
    ids=["plain", "features", "named", "token as dict", "extra token", "added token"],
)
def test_each_form_of_configuration_is_read_as_transformers_does(save_sentencepiece, config):
    assert_same_as_transformers(save_sentencepiece(**config))


def test_the_files_beside_the_configuration_overrule_it(save_sentencepiece):
    folder = save_sentencepiece(chat_template="no")
    (folder / "chat_template.jinja").write_bytes(EVERY_FEATURE.replace("\n", "\r\n").encode())
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "<s>"}}))
    assert_same_as_transformers(folder)


def test_a_chat_gets_one_bos_and_so_does_a_text(save_sentencepiece):
    codec = TextCodec(save_sentencepiece(chat_template=PLAIN))
    assert encode(codec, MESSAGES).count(1) == encode(codec, "the").count(1) == 1


def test_saved_truncation_and_padding_are_ignored(save_sentencepiece, sentencepiece):
    folder = save_sentencepiece()
    saved = Tokenizer.from_str(sentencepiece.to_str())
    saved.enable_truncation(4)
    saved.enable_padding(length=64)
    saved.save(str(folder / "tokenizer.json"))
    assert encode(TextCodec(folder), "abcdefgh") == sentencepiece.encode("abcdefgh").ids


def test_a_developer_message_is_a_system_message_to_other_templates(save_sentencepiece):
    codec = TextCodec(save_sentencepiece(), chat_template="{{ messages[0].role }}")
    developer, system = ([{"role": role, "content": ""}] for role in ("developer", "system"))
    assert encode(codec, developer) == encode(codec, system)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        (None, "no chat template"),
    ],
)
def test_a_template_that_cannot_render_gives_its_cause(save_sentencepiece, template, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        encode(TextCodec(save_sentencepiece(), template), MESSAGES)


def test_a_broken_template_stops_the_start_with_its_line(save_sentencepiece):
    with pytest.raises(OperatorError, match="line 2"):
        TextCodec(save_sentencepiece(), "fine\n{% for %}")


def test_a_prompt_must_leave_room_for_one_token(save_sentencepiece):
    codec = TextCodec(save_sentencepiece())
    assert len(encode(codec, (5,) * 9, context_tokens=10)) == 9
    with pytest.raises(ContextLengthError, match=r"has 10 tokens.* holds 10"):
        encode(codec, (5,) * 10, context_tokens=10)


def test_an_enormous_text_is_refused_without_being_counted(byte_level_folder):
    with pytest.raises(ContextLengthError, match=r"at least \d{5} tokens"):
        encode(TextCodec(byte_level_folder), "word " * 10_000_000)


def test_a_token_that_only_the_tokenizer_has_is_refused(save_sentencepiece):
    codec = TextCodec(save_sentencepiece(additional_special_tokens=["<extra>"]))
    with pytest.raises(InvalidRequestError, match="token id 294"):
        encode(codec, "<extra>", vocab_size=294)


@pytest.fixture
def older_checkpoint(byte_level_folder, tmp_path):
    for name in ("config.json", "tokenizer_config.json", "vocab.json", "merges.txt"):
        shutil.copyfile(byte_level_folder / name, tmp_path / name)
    return tmp_path


@pytest.mark.slow
def test_an_older_vocabulary_is_converted(older_checkpoint, byte_level_folder):
    text = "Hello, 日本!"
    assert encode(TextCodec(older_checkpoint), text) == encode(TextCodec(byte_level_folder), text)


def test_without_transformers_an_older_vocabulary_gets_the_install_command(
    older_checkpoint, monkeypatch
):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(OperatorError, match=r"pip install '\.\[transformers\]'"):
        TextCodec(older_checkpoint)
