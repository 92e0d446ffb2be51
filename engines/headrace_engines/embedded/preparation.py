"""Makes a stream ready. Grammars and images take long, so other threads see to those."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

from ..contract import engine_pb2 as pb
from ..contract.refusal import RefusedError, check_submit
from .inbox import Inbox
from .runner import MediaReader
from .stream import Proceed, Stream, failure_of, refusal

if TYPE_CHECKING:
    from .grammar import Grammars

_GRAMMAR_THREADS = 4

log = logging.getLogger(__name__)


class Preparation:
    def __init__(
        self,
        inbox: Inbox,
        description: pb.Description,
        grammars: "Grammars | None" = None,
        reader: MediaReader | None = None,
    ) -> None:
        self._inbox = inbox
        self._description = description
        self._grammars = grammars
        self._reader = reader
        self.images_read = 0
        # Images can take minutes, which no stream with only a grammar should wait for.
        self._media_thread = ThreadPoolExecutor(1, "media")
        self._grammar_threads = ThreadPoolExecutor(_GRAMMAR_THREADS, "grammar")

    def enter(self, stream: Stream, proceed: Proceed) -> None:
        if stream.submit.media or stream.submit.HasField("grammar"):
            threads = self._media_thread if stream.submit.media else self._grammar_threads
            self._inbox.delegate(threads, lambda: self._attempt(stream), proceed)
        else:
            stream.prepare()
            proceed(None)

    def _attempt(self, stream: Stream) -> pb.StreamDelta | None:
        try:
            if stream.is_open:
                self._prepare(stream)
        except RefusedError as error:
            return refusal(stream.id, str(error))
        except Exception:
            log.exception("a stream's grammar or media could not be prepared")
            return failure_of(stream.id, "the grammar or the media could not be prepared")
        return None

    def _prepare(self, stream: Stream) -> None:
        submit, media, constraint = stream.submit, None, None
        if self._reader and submit.media:
            if submit.HasField("prompt_top_logprobs"):
                raise RefusedError("a prompt with images has no prompt logprobs")
            images = [each.data for each in submit.media]
            between = partial(self._after_image, stream)
            tokens, media = self._reader.expand(submit.prompt_token_ids, images, between)
            submit.prompt_token_ids[:] = tokens
            check_submit(submit, self._description)
        if self._grammars and submit.HasField("grammar"):
            constraint = self._grammars.constrain(submit)
        stream.prepare(media, constraint)

    def _after_image(self, stream: Stream) -> None:
        # A chore brings a report, which shows the server that the worker is not hung.
        self._inbox.post(self._count_image)
        if not stream.is_open:
            raise RefusedError("the stream has been aborted")

    def _count_image(self) -> None:
        self.images_read += 1
