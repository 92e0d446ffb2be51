"""Tensor parallelism: several processes, each with a share of every layer, act as one runner."""
