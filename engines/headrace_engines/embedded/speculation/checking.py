"""Puts guesses into a pass, and moves each stream on for as long as they were right."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from ...contract import engine_pb2 as pb
from ..passes import Pass
from ..runner import Chunk, Logits, Runner
from ..sampling import HostDrawing, draw_rows
from ..scheduler import Plan, Scheduler, Work
from ..stream import Stream
from .guesser import Asked, Guesser
from .pace import Pace

_Deltas = Iterator[tuple[Stream, pb.StreamDelta]]


class Speculation(HostDrawing):
    """A pass that reads a prompt has no guesses: it is bound by arithmetic as it is."""

    def __init__(
        self,
        runner: Runner,
        scheduler: Scheduler,
        guesser: Guesser,
        most_guesses: int,
        clock: Callable[[], float],
    ) -> None:
        super().__init__(runner)
        self.guessed = self.accepted = 0
        self._scheduler, self._guesser, self._most_guesses = scheduler, guesser, most_guesses
        self._clock, self._pace = clock, Pace()
        self._guesses: dict[int, list[int]] = {}
        self._rows: dict[int, Logits] = {}
        self._decoding_since: float | None = None
        self._decoded = 0

    def guess(self, coming: Pass) -> None:
        """Before it is launched."""
        self._guesses, self._decoding_since = {}, None
        if not coming.only_decodes or (len(coming.chunks) > 1 and not self._runner.facts.ragged):
            return
        self._decoding_since, self._decoded = self._clock(), len(coming.chunks)
        most = min(self._most_guesses, self._scheduler.spare_tokens(coming.tokens) // coming.tokens)
        # A guess might be an image's placeholder, with no image for it.
        asked = [
            Asked(each.sequence, each.sampler, each.tokens_left, min(most, each.tokens_left - 1))
            for each in coming.streams
            if each.media is None
        ]
        guesses = self._guesser.guess(asked, self._pace, self._scheduler.reserve)
        self._guesses = {a.sequence.id: g for a, g in zip(asked, guesses, strict=True) if g}

    def launch(self, chunks: Sequence[Chunk]) -> None:
        for chunk in chunks:
            guesses = self._guesses.get(chunk.sequence_id, [])
            chunk.token_ids += guesses
            chunk.logit_count += len(guesses)
            self.guessed += len(guesses)
        began = self._clock()
        super().launch(chunks)
        self._pace.row.note(sum(len(chunk.token_ids) for chunk in chunks), self._clock() - began)
        if self._guesses:
            # Each stream's first row is drawn as in any pass. The rest wait for `follow`.
            starts = list(itertools.accumulate((each.logit_count for each in chunks), initial=0))
            self._rows = {
                chunk.sequence_id: self._logits[start + 1 : end]
                for chunk, (start, end) in zip(chunks, itertools.pairwise(starts), strict=True)
            }
            self._logits = self._logits[starts[:-1]]

    def follow(self, deltas: _Deltas) -> _Deltas:
        """Adds to each delta the token after each right guess, until one is wrong."""
        for stream, delta in deltas:
            self._follow(stream, delta)
            yield stream, delta
        if self._decoding_since is not None:
            self._pace.note_decoding(self._decoded, self._clock() - self._decoding_since)

    def forget(self, sequence_id: int) -> None:
        super().forget(sequence_id)
        self._guesser.forget(sequence_id)

    def _follow(self, stream: Stream, delta: pb.StreamDelta) -> None:
        sequence = stream.sequence
        for index, guess in enumerate(self._guesses.get(sequence.id, ())):
            if delta.finish_reason or delta.token_ids[-1] != guess:
                break
            self.accepted += 1
            self._decoded += 1
            self._scheduler.complete(Plan([Work(sequence, 1)]))
            drawn = draw_rows(self._rows[sequence.id][index : index + 1], [stream.next_draw()])
            token, logprobs = drawn.tokens[0], drawn.logprobs.get(0)
            delta.MergeFrom(stream.dead_end() if token is None else stream.accept(token, logprobs))
