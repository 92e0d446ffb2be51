"""Workers on other hosts. Each dials its servers, and engine.proto travels inside that link.

`agent` is the worker's end, and `port` and `member` are the server's.
"""
