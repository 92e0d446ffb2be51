"""A scripted engine, which stands in for a model: it writes what the prompt tells it to.

The server, the worker contract and the tokenizer are real. Put `say(text)` in any message, and the
answer is that text, a token at a step. The prompt's last such order counts, and without one the
answer is the prompt itself. A text that the request's grammar forbids fails the stream.
"""

import contextlib
import json
import re
import shlex
import sys
from pathlib import Path
from queue import SimpleQueue

from llguidance import LLMatcher, LLTokenizer
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from headrace_engines.contract import CONTRACT_VERSION
from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.worker import run_worker

END = "<|im_end|>"
CONTEXT_TOKENS = 1 << 15

# Written for these tests, in the manner of Qwen3's: Hermes's calls, and <think>.
TEMPLATE = """
{%- if tools %}<|im_start|>system
Call one of these as <tool_call>{"name": ..., "arguments": ...}</tool_call>
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{%- if message.content is string %}{{ message.content }}{% else %}
{%- for part in message.content %}{{ part.text if part.type == "text" else "<|image|>" }}
{%- endfor %}{% endif %}
{%- for call in message.tool_calls %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"""
ADDED = ("<tool_call>", "</tool_call>", "<think>", "</think>")


def say(text):
    return f"say:{text.encode().hex()};"


def hermes_call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def save_checkpoint(folder, template=TEMPLATE, special=(), added=ADDED):
    """No weights. Each byte is a token, and so are a few pairs that straddle JSON's lexemes."""
    merges = [('"', "}"), ("}", "}"), ("{", '"'), ('"', ":"), ("}", "Ċ"), (">", "Ċ"), ("Ċ", "<")]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END, "<|im_start|>", "<|image|>", *special])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in added])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"eos_token": END, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text('{"architectures": ["LlamaForCausalLM"]}')
    return folder


def engine_flag(folder):
    """Whatever module the server asks this interpreter to run, it runs the scripted engine."""
    script = folder / "scripted-engine"
    script.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-P', __file__])}\n")
    script.chmod(0o700)
    return f"--engine-python=embedded={script}"


@contextlib.contextmanager
def scripted_server(folder, *flags, **checkpoint):
    """Serves the model "tiny"."""
    from tests.server.running_server import RunningServer

    save_checkpoint(folder, **checkpoint)
    with RunningServer(folder, "--served-model-name=tiny", engine_flag(folder), *flags) as server:
        yield server.wait_until_ready()


class ScriptedEngine:
    def __init__(self, folder):
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        end = self._tokenizer.token_to_id(END)
        self._guide = LLTokenizer(self._tokenizer.to_str(), eos_token=end)
        self._inbox = SimpleQueue()

    def describe(self):
        return pb.Description(
            contract_version=CONTRACT_VERSION,
            engine="scripted",
            compute_path="scripted, with no model",
            features=[pb.FEATURE_GRAMMAR, pb.FEATURE_MEDIA],
            vocab_size=self._tokenizer.get_vocab_size(),
            max_model_len=CONTEXT_TOKENS,
            max_num_seqs=256,
            block_size=16,
            total_blocks=1 << 20,
        )

    def receive(self, call, commands):
        for submit in commands.submits:
            self._inbox.put((call, submit))

    def hang_up(self, call):
        pass

    def run(self):
        while True:
            call, submit = self._inbox.get()
            for delta in self._deltas(submit):
                delta.stream_id = submit.stream_id
                call.send(pb.Step(deltas=[delta]))

    def _deltas(self, submit):
        prompt = self._tokenizer.decode(submit.prompt_token_ids, skip_special_tokens=False)
        if orders := re.findall(r"say:([0-9a-f]*);", prompt):
            text = bytes.fromhex(orders[-1]).decode()
        else:
            text = prompt.replace("<", "(").replace(">", ")")
        script = self._tokenizer.encode(text + END).ids
        matcher = submit.grammar.lark and LLMatcher(self._guide, submit.grammar.lark, log_level=0)
        for count, token_id in enumerate(script, 1):
            stops = token_id in submit.sampling.stop_token_ids
            if matcher and not (
                matcher.is_accepting() if stops else matcher.consume_token(token_id)
            ):
                error = f"the grammar forbids token {count} of {text!r}"
                yield pb.StreamDelta(finish_reason=pb.FINISH_REASON_REFUSED, error=error)
                return
            if stops or count in (submit.sampling.max_tokens, len(script)):
                reason = pb.FINISH_REASON_STOP if stops else pb.FINISH_REASON_LENGTH
                yield pb.StreamDelta(token_ids=[token_id], finish_reason=reason)
                return
            yield pb.StreamDelta(token_ids=[token_id])


if __name__ == "__main__":
    run_worker(lambda spec, _: ScriptedEngine(Path(spec.checkpoint)))
