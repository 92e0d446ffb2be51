"""Split prefill: a decode worker pulls a prompt's KV blocks, by hash, from a prefill worker.

Neither side holds a block for the other. The blocks go from one prefix cache to the other, and the
stream then hits the cache as any stream does. So nothing leaks if either side goes away, and what
did not arrive, for whatever reason, is computed.
"""
