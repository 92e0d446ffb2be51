"""What the server and a tensor worker say to each other. `channel` carries it.

A message is a JSON array that starts with its kind. A tensor is `[name, datatype, shape, size]`,
and the tensors' bytes follow one another in the message's payload.

To the worker:
    ["load", spec]            the fields of `ModelSpec`; answered by "configured" or "failed"
    ["start", config]         the settled configuration; answered by "ready" or "failed"
    ["execute", requests]     one batch; a request is [key, id, parameters, output names, tensors]
    ["cancel", key]
    ["answer", number, value]
    ["called", number, tensors or null, parameters, [code, message] or null, is the last]
    ["stop"]                  finish the batches that were sent, finalize, and exit

To the server:
    ["configured", config], ["ready"], ["failed", reason]
    ["results", results, timing]
        A result is [key, tensors or null, parameters, [code, message] or null, is the last].
        `timing` is null unless this ends the oldest batch: then it is nanoseconds, as
        [when it began on the monotonic clock, decoding, computing, encoding].
    ["again", key]            its batch failed, so it is to be sent again, in a batch of its own
    ["call", number, whether its batch waits, the keys of the requests that it may be for,
        the key of the one whose trace it is in or null, model, version, id, parameters, outputs,
        tensors]
    ["control", number, "load", "unload" or "is_ready", model, an option, files as tensors]
        These two are answered by "called".
    ["drop", number]          cancels a call
    ["health", whether the model says that it is ready]
    ["log", level, text]
    ["metric", number or null, series, operation, value]
        With a number, it is answered by [whether it is refused, the reason or the value].
"""

from pathlib import Path

WORKER_SCRIPT = Path(__file__).parents[1] / "__main__.py"

MAX_UNREAD_BYTES = 256 << 20
"""Of a call's responses, on either side of the channel. Past it, the call ends with UNREAD."""

UNREAD = "The called model's responses came much faster than they were read."
