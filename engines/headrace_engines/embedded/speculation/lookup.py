"""Prompt lookup: the guess is what followed the last time that a stream's last tokens came.

Whether a guess was right shows with the next token, even if no pass checked it. So the chances are
learnt for nothing.
"""

from .guesser import Asked, Reserve
from .pace import Mean, Pace

_LENGTHS_TOLD_APART = 16


class _Match:
    """The last earlier place of the longest ending of the tokens."""

    def __init__(self, tokens: list[int], longest: int) -> None:
        # A character for each token, so that searching is `str.rfind`.
        self.text = "".join(map(chr, tokens))
        self.length = self.end = 0
        self._longest = longest
        self._search()

    def extend(self, token: int) -> bool:
        """True if the match foretold it."""
        self.text += chr(token)
        if is_foretold := self.length > 0 and self.text[self.end] == self.text[-1]:
            self.length, self.end = self.length + 1, self.end + 1
        else:
            self._search()
        return is_foretold

    def following(self, count: int) -> list[int]:
        """A match that runs into the end of the text repeats."""
        period = len(self.text) - self.end
        return [ord(self.text[self.end + index % period]) for index in range(count)]

    def _search(self) -> None:
        self.length, self.end = 0, len(self.text) - 1
        while self.length < min(self._longest, self.end):
            if (start := self.text.rfind(self.text[-self.length - 1 :], 0, self.end)) < 0:
                break
            self.length += 1
            self.end = start + self.length


class PromptLookup:
    def __init__(self, shortest: int, longest: int) -> None:
        self._shortest, self._longest = shortest, longest
        self._matches: dict[int, _Match] = {}
        # That a match of each length goes on for one more token.
        self._chances = [Mean(n / (n + 3), 0.02) for n in range(_LENGTHS_TOLD_APART + 1)]

    def guess(self, asked: list[Asked], pace: Pace, reserve: Reserve) -> list[list[int]]:
        guesses = []
        for sequence, _, _, most in asked:
            match = self._caught_up(sequence.id, sequence.tokens)
            count, chance = 0, float(match.length >= self._shortest)
            while count < most:
                chance *= self._chance_at(match.length + count).value
                if pace.saving_s(chance) <= 0:
                    break
                count += 1
            guesses.append(match.following(reserve(sequence, count)) if count else [])
        return guesses

    def forget(self, sequence_id: int) -> None:
        self._matches.pop(sequence_id, None)

    def _caught_up(self, sequence_id: int, tokens: list[int]) -> _Match:
        if (match := self._matches.get(sequence_id)) is None:
            match = self._matches[sequence_id] = _Match(tokens, self._longest)
        for token in tokens[len(match.text) :]:
            self._chance_at(match.length).add(match.extend(token))
        return match

    def _chance_at(self, length: int) -> Mean:
        return self._chances[min(length, _LENGTHS_TOLD_APART)]
