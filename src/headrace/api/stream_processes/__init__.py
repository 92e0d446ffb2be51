"""Processes that make streamed responses' socket writes, which are most of what an event costs.

The main process lends one a copy of a socket, and goes on reading its own, so it still sees the
hang-up. It makes every event, and sends each process one batch at a time. A stream process keeps
nothing but the sockets: what one does not take at once comes back with the batch's receipt, and
ends the loan. So slow readers, timeouts and the drain remain the main process's matter.
"""
