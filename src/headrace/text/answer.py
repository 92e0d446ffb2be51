"""Turns one stream's tokens into the text that its client may see."""

from collections.abc import Sequence

from headrace.core.generation import Delta, FinishReason
from headrace.text.detokenizer import Detokenizer
from headrace.text.stop_strings import StopMatcher


class Answer:
    def __init__(
        self, detokenizer: Detokenizer, stop_strings: Sequence[str], min_tokens: int
    ) -> None:
        self.token_count = 0
        """Up to and including the token that ended the answer."""
        self.reasoning_tokens = 0
        self._detokenizer = detokenizer
        self._stops = StopMatcher(stop_strings) if stop_strings else None
        self._min_tokens = min_tokens

    def extend(self, token_ids: list[int], engine_finish: FinishReason | None) -> Delta:
        # The token that stopped the engine counts as generated, but is no part of the text.
        shown = token_ids[:-1] if engine_finish == "stop" else token_ids
        text = ""
        for token_id in shown:
            self.token_count += 1
            piece = self._detokenizer.step(token_id)
            if self._stops is not None:
                may_stop = self.token_count > self._min_tokens
                piece, stopped = self._stops.feed(piece, may_stop=may_stop)
                if stopped:
                    return Delta(text + piece, "stop", stop_string=self._stops.found)
            text += piece
        if engine_finish is None:
            return Delta(text)

        self.token_count += len(token_ids) - len(shown)
        rest = self._detokenizer.flush()
        if self._stops is not None:
            rest, stopped = self._stops.feed(rest, may_stop=self.token_count > self._min_tokens)
            if stopped:
                return Delta(text + rest, "stop", stop_string=self._stops.found)
            rest += self._stops.flush()
        return Delta(text + rest, engine_finish)
