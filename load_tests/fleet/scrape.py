"""Reads a server's Prometheus metrics, from the second of its ports."""

from prometheus_client.parser import text_string_to_metric_families

from load_tests.chat.local import fetch
from load_tests.chat.process import ServerProcess


async def counter(server: ServerProcess, name: str, key: str | None = None, **labels: str) -> int:
    """The sum of the series that have these labels."""
    text = (await fetch(server.ports[1], "/metrics", key=key)).body.decode()
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return round(
        sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())
    )
