"""A plan as the runner sees it, and the runner's answer as the streams see it."""

from collections.abc import Iterator, Mapping

from ..contract import engine_pb2 as pb
from .draws import Draw, Drawn
from .runner import Chunk
from .scheduler import Plan
from .stream import Stream

_NONE_SCORED = range(0)


class Pass:
    """Any of its streams may close while it runs. Their rows are then drawn, and dropped."""

    def __init__(self, plan: Plan, streams: Mapping[int, Stream]) -> None:
        self.chunks: list[Chunk] = []
        self.tokens = 0
        self.prefilled: list[Stream] = []
        # Each stream's rows: those of the prompt that are scored, then one if a token is due.
        self._rows: list[tuple[Stream, range, bool]] = []
        for sequence, count in plan.work:
            stream, start = streams[sequence.id], sequence.computed
            scored = sequence.scored_in(count) if sequence.unscored else _NONE_SCORED
            is_due = count == sequence.uncomputed
            if is_due and stream.prefill_only:
                self.prefilled.append(stream)
                is_due = False
            tokens, rows = sequence.tokens[start : start + count], len(scored) + is_due
            self.chunks.append(
                Chunk(
                    sequence.id, tokens, start, sequence.blocks, rows, stream.adapter, stream.media
                )
            )
            self.tokens += count
            self._rows.append((stream, scored, is_due))

    @property
    def streams(self) -> list[Stream]:
        return [stream for stream, _, _ in self._rows]

    @property
    def only_decodes(self) -> bool:
        """Each stream has one token in it, and draws the next."""
        return self.tokens == len(self._rows) and all(
            is_due and not scored for _, scored, is_due in self._rows
        )

    def draws(self) -> list[Draw]:
        """Once the tokens of the pass before are known."""
        draws = []
        for stream, scored, is_due in self._rows:
            if scored:
                draws += stream.scoring(scored)
            if is_due:
                draws.append(stream.next_draw() if stream.is_open else Draw())
        return draws

    def deltas(self, drawn: Drawn) -> Iterator[tuple[Stream, pb.StreamDelta]]:
        end = 0
        for stream, scored, is_due in self._rows:
            begin, end = end, end + len(scored) + is_due
            if not stream.is_open:
                continue
            if None in drawn.tokens[begin:end]:
                yield stream, stream.dead_end()
                continue
            if scored:
                stream.prompt_logprobs += [drawn.logprobs[begin + i] for i in range(len(scored))]
            if is_due and (token := drawn.tokens[end - 1]) is not None:
                yield stream, stream.accept(token, drawn.logprobs.get(end - 1))
