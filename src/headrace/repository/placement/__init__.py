"""Which GPUs, cores and memory each worker gets.

`planner.plan` is a plain function of a machine and the models' needs. `serve` reaches it through
the allocator, which remembers what is taken; `check` and `plan` call it themselves.
"""
