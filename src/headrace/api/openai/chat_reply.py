"""A chat completion's answer."""

from collections.abc import Iterator, Sequence

from headrace.api.openai.chat_request import ChatCompletionBody
from headrace.api.openai.chunks import GAP, ChoicesReply, Fields, choice_fields, encode
from headrace.api.openai.logprobs import chat_logprobs, prompt_logprobs
from headrace.api.pulse import Pulse
from headrace.api.relay import Take
from headrace.core.generation import Delta, Generation, TokenLogprobs, ToolCallDelta


class ChatReply(ChoicesReply):
    _id_prefix = "chatcmpl-"
    _whole_object = "chat.completion"
    _chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChatCompletionBody, request_id: str) -> None:
        super().__init__(body.model, bool(body.stream), body.stream_options, request_id)
        self._body = body

    def _streamed(self, number: int, generation: Generation) -> Take:
        before, after = self._around_gap(number, delta={"content": GAP})
        opening = self._event(number, delta={"role": "assistant", "content": ""})
        pulse, shows_reasoning = Pulse(), self._body.include_reasoning is not False

        def take(delta: Delta) -> bytes:
            nonlocal opening
            if not (
                opening
                or delta.finish_reason
                or (delta.reasoning and shows_reasoning)
                or delta.tool_calls
                or delta.logprobs
            ):
                return before + encode(delta.text) + after if delta.text or pulse.is_due() else b""
            events, opening = opening + b"".join(self._events(number, delta)), b""
            return events

        return take

    def _events(self, number: int, delta: Delta) -> Iterator[bytes]:
        """Clients expect one kind of thing in a chunk, and one call."""
        pieces: list[Fields] = []
        if delta.reasoning and self._body.include_reasoning is not False:
            pieces.append({"reasoning": delta.reasoning})
        if delta.text:
            pieces.append({"content": delta.text})
        pieces += map(self._call_piece, delta.tool_calls)
        if pieces or delta.logprobs:
            *earlier, last = pieces or [{}]
            yield from (self._event(number, delta=piece) for piece in earlier)
            yield self._event(number, delta=last, logprobs=self._logprobs(delta.logprobs))
        if delta.finish_reason:
            yield self._event(number, delta={}, finish_reason=self._finish_reason(delta))

    def _call_piece(self, call: ToolCallDelta) -> Fields:
        function = {"arguments": call.arguments}
        if call.name is not None:
            function["name"] = call.name
        if self._body.functions:
            return {"function_call": function}
        head = {} if call.name is None else {"id": call.id, "type": "function"}
        return {"tool_calls": [{"index": call.number, **head, "function": function}]}

    def _whole(self, number: int, generation: Generation, delta: Delta) -> Fields:
        content = delta.text or (None if delta.tool_calls else "")
        message: Fields = {"role": "assistant", "content": content, "refusal": None}
        if delta.reasoning and self._body.include_reasoning is not False:
            message["reasoning"] = delta.reasoning
        functions = [{"name": each.name, "arguments": each.arguments} for each in delta.tool_calls]
        if functions and self._body.functions:
            message["function_call"] = functions[0]
        elif functions:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": function}
                for call, function in zip(delta.tool_calls, functions, strict=True)
            ]
        if self._body.prompt_logprobs is not None and number == 0:
            self._envelope["prompt_logprobs"] = prompt_logprobs(generation.prompt_logprobs())
        return choice_fields(
            number,
            message=message,
            logprobs=self._logprobs(delta.logprobs),
            finish_reason=self._finish_reason(delta),
        )

    def _logprobs(self, tokens: Sequence[TokenLogprobs]) -> Fields | None:
        return {"content": chat_logprobs(tokens), "refusal": None} if self._body.logprobs else None

    def _finish_reason(self, delta: Delta) -> str | None:
        is_older_form = self._body.functions and delta.finish_reason == "tool_calls"
        return "function_call" if is_older_form else delta.finish_reason
