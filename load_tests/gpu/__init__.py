"""`scripts/gpu`: all GPU tests and benchmarks. They must run without the server's packages."""
