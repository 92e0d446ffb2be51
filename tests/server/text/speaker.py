"""Stands in for a model: it says a given text, or walks at random through a grammar."""

import json
from functools import partial
from typing import NamedTuple

from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

from headrace.text.forms.scanner import Scanner
from headrace.text.free_reader import read_freely
from headrace.text.guided_reader import read_guided
from headrace.text.stop_strings import StopMatcher
from headrace.text.transcript import Transcript
from tests.server.text.scripted import END


class Heard(NamedTuple):
    parts: list
    """In order: ("reasoning", text), ("text", text) or (a tool's name, arguments)."""
    finish_reason: str

    @property
    def calls(self):
        calls = (part for part in self.parts if part[0] not in ("reasoning", "text"))
        return [(name, json.loads(arguments)) for name, arguments in calls]

    @property
    def text(self):
        return "".join(text for kind, text in self.parts if kind == "text")


def gathered(deltas):
    parts = []
    for delta in deltas:
        for kind, text in (("reasoning", delta.reasoning), ("text", delta.text)):
            if text and parts and parts[-1][0] == kind:
                parts[-1] = kind, parts[-1][1] + text
            elif text:
                parts.append((kind, text))
        for call in delta.tool_calls:
            if call.name is not None:
                parts.append((call.name, ""))
            parts[-1] = parts[-1][0], parts[-1][1] + call.arguments
    return parts


def read_in_pieces(request, encoded, pieces):
    outline, constraint = encoded.outline, encoded.constraint
    read = partial(read_guided, outline, constraint.schemas) if constraint else None
    text = Scanner()
    stops = StopMatcher(request.stop_strings) if request.stop_strings else None
    out = Transcript(stops, expects_calls=True)
    text.start((read or partial(read_freely, outline))(text, out))
    for number, piece in enumerate(pieces, 1):
        text.feed(piece, is_last=number == len(pieces))
    out.end_text()
    return gathered(out.deltas)


class Speaker:
    def __init__(self, family, folder, **parsers):
        self.family, self.codec = family, family.codec(folder, **parsers)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.end = self.tokenizer.token_to_id(END)
        self._guide = LLTokenizer(self.tokenizer.to_str(), eos_token=self.end)

    def encode(self, request):
        return self.codec.encode(request, vocab_size=1000, context_tokens=1 << 20)

    def prompt(self, chat):
        return self.codec.decode(self.codec.tokenize(chat))

    def allows(self, request, text):
        matcher = self.matcher(request)
        return matcher.consume_tokens(self.tokenizer.encode(text).ids) and matcher.is_accepting()

    def deltas(self, request, batches, finish="stop"):
        answer = self.codec.new_answer(request, self.encode(request), {self.end})
        deltas = []
        for token_ids, reason in (*((batch, None) for batch in batches), ([], finish)):
            deltas.append(answer.extend([self.end] if reason == "stop" else token_ids, reason))
            while answer.has_more:
                deltas.append(answer.extend([], None))
            if deltas[-1].finish_reason:
                break
        self.answer = answer
        return deltas

    def hear(self, request, batches, finish="stop"):
        deltas = self.deltas(request, batches, finish)
        return Heard(gathered(deltas), deltas[-1].finish_reason)

    def say(self, request, text, finish="stop"):
        if finish == "stop" and self.encode(request).constraint:
            assert self.allows(request, text)
        return self.hear(request, [self.tokenizer.encode(text).ids], finish)

    def wander(self, request, random, begun="", most=600):
        """The tokens of a finished answer, or None. It leans to what ends things."""
        matcher, token_ids = self.matcher(request), self.tokenizer.encode(begun).ids
        assert matcher.consume_tokens(token_ids)
        favourites = [
            *self.tokenizer.encode('"} ],\n').ids,
            *self.tokenizer.get_added_tokens_decoder(),
        ]
        endings = [self.tokenizer.encode(text).ids for text in ("\n</parameter>", *_SPELT)]
        while len(token_ids) < most:
            if random.random() < 0.1:
                ending = random.choice(endings)
                if matcher.validate_tokens(ending) == len(ending):
                    assert matcher.consume_tokens(ending)
                    token_ids += ending
            bias = matcher.compute_logit_bias()
            assert not matcher.is_error(), matcher.get_error()
            allowed = [each for each in favourites if bias[each]]
            if not allowed or random.random() < 0.7:
                allowed = [each for each, is_allowed in enumerate(bias) if is_allowed]
            if (token_id := random.choice(allowed)) == self.end:
                return token_ids
            assert matcher.consume_token(token_id)
            token_ids.append(token_id)
        return None

    def matcher(self, request):
        matcher = LLMatcher(self._guide, self.encode(request).constraint.lark, log_level=0)
        assert not matcher.is_error(), matcher.get_error()
        return matcher


_SPELT = ("<tool_call>", "<think>", "</think>", '{"name": "', "null")
