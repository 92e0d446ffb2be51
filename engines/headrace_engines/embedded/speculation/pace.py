"""When a guess is worth its row in a pass. Both sides of that are measured as the engine runs."""

from dataclasses import dataclass

# From here on a pass is bound by arithmetic, so that its time is all in its rows.
_MANY_ROWS = 16
# A guess also needs its logits and a draw, which most rows of a prompt do not.
_GUESS_IN_ROWS = 1.25


@dataclass(slots=True)
class Mean:
    """Of what has been seen lately."""

    value: float
    weight: float

    def add(self, sample: float) -> None:
        self.value += self.weight * (sample - self.value)


class RowCost:
    """What one more row adds to a pass."""

    def __init__(self) -> None:
        self._measured: Mean | None = None
        self._least_s = float("inf")

    @property
    def seconds(self) -> float:
        return self._measured.value if self._measured else self._least_s / 4

    def note(self, rows: int, taken_s: float) -> None:
        self._least_s = min(self._least_s, taken_s)
        if rows >= _MANY_ROWS:
            self._measured = self._measured or Mean(taken_s / rows, 0.2)
            # A pause of the process must not pass for the cost of arithmetic.
            self._measured.add(min(taken_s / rows, 2 * self._measured.value))


class Pace:
    """A right guess saves the time that a token now takes, and any guess costs a row.

    So guessing stops by itself in a large batch, where a token takes no more than a row.
    """

    def __init__(self) -> None:
        self.row = RowCost()
        self._step_s, self._tokens = Mean(0, 0.25), Mean(0, 0.25)

    @property
    def token_s(self) -> float:
        return self._step_s.value / self._tokens.value if self._tokens.value else 0

    def saving_s(self, chance: float) -> float:
        """Of a guess with this chance of being used. Negative if it does not pay."""
        return chance * self.token_s - _GUESS_IN_ROWS * self.row.seconds

    def note_decoding(self, tokens: int, taken_s: float) -> None:
        self._step_s.add(taken_s)
        self._tokens.add(tokens)
