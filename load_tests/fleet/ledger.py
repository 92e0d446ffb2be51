"""What happened to each answer while workers were being killed."""

from dataclasses import dataclass, field
from statistics import median

from headrace.bench.run import Reply
from load_tests.fleet.tables import table, verdict


@dataclass(frozen=True)
class Kill:
    worker: str
    at: float


@dataclass(frozen=True)
class Answer:
    question: int
    reply: Reply

    def was_cut_by(self, kill: Kill) -> bool:
        """As far as a client can tell: it knows only which worker began the answer."""
        reply = self.reply
        is_midway = reply.first_token_s < kill.at - reply.sent_at < reply.total_s
        return is_midway and kill.worker == reply.worker


@dataclass
class Ledger:
    undisturbed: dict[int, Answer]
    """By question."""

    answers: list[Answer] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    kills: list[Kill] = field(default_factory=list)
    moves: int = 0
    """The server's own count of the times that a stream lost its worker."""

    @property
    def differing(self) -> list[Answer]:
        texts = {question: each.reply.text for question, each in self.undisturbed.items()}
        return [each for each in self.answers if each.reply.text != texts[each.question]]

    @property
    def cut(self) -> list[Answer]:
        return [each for each in self.answers if any(map(each.was_cut_by, self.kills))]

    def render(self) -> str:
        failed, differing = len(self.failures), len(self.differing)
        rows = [
            ["workers killed", str(len(self.kills)), ""],
            ["streams", str(len(self.answers) + failed), ""],
            ["streams cut in mid-answer", str(len(self.cut)), ""],
            ["moves to another worker", str(self.moves), ""],
            ["failed streams", str(failed), verdict("0", not failed)],
            ["texts unlike the undisturbed run's", str(differing), verdict("0", not differing)],
            ["longest pause of a cut stream, ms", _pauses(self.cut), ""],
            ["the same, undisturbed", _pauses(list(self.undisturbed.values())), ""],
        ]
        causes = [f"A stream failed: {cause}" for cause in sorted(set(self.failures))]
        return "\n\n".join([table(["", "measured", "goal"], rows), *causes])


def _pauses(answers: list[Answer]) -> str:
    pauses_ms = [1000 * max(answer.reply.pauses_s, default=0) for answer in answers]
    return f"median {median(pauses_ms):,.0f}, worst {max(pauses_ms):,.0f}" if answers else ""
