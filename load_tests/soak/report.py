"""A soak's findings, as tables."""

from typing import get_args

from load_tests.fleet.tables import table
from load_tests.soak.ledger import Ending
from load_tests.soak.run import Findings


def render(found: Findings) -> str:
    ledger, endings = found.ledger, get_args(Ending)
    requests = [
        [kind, *(f"{ledger.endings[kind, ending]:,}" for ending in endings)]
        for kind in sorted({kind for kind, _ in ledger.endings})
    ]
    counts = [
        [model, f"{ledger.range_of(model)[0]:,}", f"{ledger.range_of(model)[-1]:,}", f"{count:,}"]
        for model, count in found.counted.items()
    ]
    events = [[name, f"{count:,}"] for name, count in sorted(found.events.items())]
    held = [[name, str(count), str(found.after[name])] for name, count in found.before.items()]
    memory = [
        [f"{name}, {measure}", f"{warm / 2**20:.1f}", f"{last / 2**20:.1f}", f"{ratio:+.1%}"]
        for measure, name, warm, last, ratio in found.memory.growths()
    ]
    return "\n\n".join(
        [
            table(["requests", *endings], requests),
            table(["requests to", "at least", "at most", "the server's count"], counts),
            table(["meanwhile", ""], events),
            table(["at rest", "before", "after"], held),
            table(["MiB", "after warm-up", "at the end", "growth, of the resident size"], memory),
        ]
    )
