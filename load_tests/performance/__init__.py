"""Runs the other benchmarks in turn, and writes their results into docs/performance.md."""
