"""`headrace bench`: a load generator."""

import typer

from headrace.cli.bench_flags import BenchFlags
from headrace.cli.flag_groups import with_flag_groups


@with_flag_groups(flags=BenchFlags)
def bench(flags: BenchFlags) -> None:
    """Put load on an OpenAI or v2 server, and report its latency, throughput and cost.

    Give --model, --api-key and --cost-per-hour once, or once for each URL.
    """
    # It is slow to import, and `serve` has no use for it.
    from headrace.cli.bench_run import run_bench

    raise typer.Exit(run_bench(flags))
