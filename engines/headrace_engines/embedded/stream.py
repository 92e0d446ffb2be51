"""What the engine keeps for a stream, and how a drawn token moves it on."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from ..contract import engine_pb2 as pb
from ..contract.block_hash import root_hash_of
from ..contract.worker import Call
from .draws import Draw, Edits, Sampler
from .processors import Processor, processors_for
from .runner import JUST_DRAWN
from .sequence import Sequence

if TYPE_CHECKING:
    from .grammar import Constraint

_NO_TOKEN = "no token can be chosen: the model's logits are not finite, or every token is banned"


class Stream:
    def __init__(self, call: Call, submit: pb.Submit, sequence_id: int, max_model_len: int) -> None:
        """The submit has been checked."""
        self.call = call
        self.submit = submit
        self.id = submit.stream_id
        self.adapter = submit.adapter.digest
        self.prefill_only = submit.prefill_only
        self.is_open = True
        self.sequence = Sequence(sequence_id, [], b"")
        self.media: object = None
        self.transferred = range(0)
        """The positions whose blocks came from a prefill worker."""

        self.prompt_logprobs: list[pb.TokenLogprobs] = []
        self._max_model_len = max_model_len
        self._stop_token_ids = frozenset(submit.sampling.stop_token_ids)
        self._prompt_length = self._max_length = 0
        self._constraint: Constraint | None = None
        self._processors: tuple[Processor, ...] = ()
        self._answered = False
        asked = submit.sampling
        self._draw = Draw(
            Sampler(asked.temperature, asked.top_k, asked.top_p, asked.min_p, asked.seed),
            top_logprobs=submit.top_logprobs if submit.HasField("top_logprobs") else None,
        )

    def prepare(self, media: object = None, constraint: "Constraint | None" = None) -> None:
        """Once, when the submit's prompt is final."""
        submit, sequence = self.submit, self.sequence
        self.media, self._constraint = media, constraint
        self._prompt_length = length = len(submit.prompt_token_ids)
        self._max_length = min(length + submit.sampling.max_tokens, self._max_model_len)
        self._processors = processors_for(submit.sampling, length, constraint)
        sequence.tokens = [*submit.prompt_token_ids, *submit.generated_token_ids]
        sequence.root_hash = root_hash_of(submit)
        # A resumed stream has had them with its first token.
        if submit.HasField("prompt_top_logprobs") and not (
            submit.generated_token_ids or submit.prefill_only
        ):
            sequence.unscored = range(length - 1)

    @property
    def sampler(self) -> Sampler:
        return self._draw.sampler

    @property
    def tokens_left(self) -> int:
        return self._max_length - len(self.sequence.tokens)

    def scoring(self, positions: range) -> list[Draw]:
        """For rows of the prompt, each of which gives the logprob of the token after it."""
        top, tokens = self.submit.prompt_top_logprobs, self.sequence.tokens
        return [Draw(top_logprobs=top, given=tokens[position + 1]) for position in positions]

    def next_draw(self) -> Draw:
        """Until `accept`, a placeholder stands for the token, if a pass will need it."""
        draw, tokens = self._draw, self.sequence.tokens
        draw.position = len(tokens)
        if self._processors:
            draw.edits = Edits()
            for process in self._processors:
                process(draw.edits, tokens)
        if len(tokens) + 1 < self._max_length:
            tokens.append(JUST_DRAWN)
        return draw

    def accept(self, token: int, logprobs: pb.TokenLogprobs | None) -> pb.StreamDelta:
        tokens = self.sequence.tokens
        tokens[self._draw.position :] = (token,)
        delta = pb.StreamDelta(stream_id=self.id, token_ids=(token,))
        if logprobs is not None:
            delta.logprobs.append(logprobs)
        if not self._answered:
            self._answered = True
            delta.prompt.CopyFrom(self._usage())
            delta.prompt_logprobs.extend(self.prompt_logprobs)
            self.prompt_logprobs.clear()
        if token in self._stop_token_ids:
            delta.finish_reason = pb.FINISH_REASON_STOP
        elif self._constraint and not self._constraint.advance(token) and not self._stop_token_ids:
            # With no stop token to wait for, the grammar's own end is the stream's.
            delta.finish_reason = pb.FINISH_REASON_STOP
        elif len(tokens) == self._max_length:
            delta.finish_reason = pb.FINISH_REASON_LENGTH
        return delta

    def dead_end(self) -> pb.StreamDelta:
        """For a row that gave no token."""
        if self._constraint and (failure := self._constraint.failure):
            return refusal(self.id, failure)
        return failure_of(self.id, _NO_TOKEN)

    def handover(self, parameters: bytes) -> pb.StreamDelta:
        return pb.StreamDelta(
            stream_id=self.id,
            finish_reason=pb.FINISH_REASON_PREFILLED,
            prompt=self._usage(),
            kv_transfer_parameters=parameters,
        )

    def _usage(self) -> pb.PromptUsage:
        cached = min(self.sequence.cached_tokens or 0, self._prompt_length)
        transferred = range(self.transferred.start, min(self.transferred.stop, cached))
        return pb.PromptUsage(
            tokens=self._prompt_length, cached_tokens=cached, transferred_tokens=len(transferred)
        )


Proceed = Callable[[pb.StreamDelta | None], None]
"""Given None to let a stream through, or else the delta that ends it."""


class Gate(Protocol):
    """Something that a stream may have to wait for, before the scheduler has it."""

    def enter(self, stream: Stream, proceed: Proceed) -> None:
        """Calls `proceed` on the engine's thread, now or later. For a closed stream it need not."""

    def leave(self, stream: Stream) -> None:
        """The stream has closed, whether or not it came this far."""


def refusal(stream_id: int, cause: str) -> pb.StreamDelta:
    return pb.StreamDelta(stream_id=stream_id, finish_reason=pb.FINISH_REASON_REFUSED, error=cause)


def failure_of(stream_id: int, cause: str) -> pb.StreamDelta:
    return pb.StreamDelta(stream_id=stream_id, finish_reason=pb.FINISH_REASON_FAILED, error=cause)
