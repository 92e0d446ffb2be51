"""A request to generate text, and the interface of a model that answers it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from headrace.core.caller import ANYONE, Caller

FinishReason = Literal["stop", "length", "tool_calls"]

JsonObject = Mapping[str, object]


@dataclass(frozen=True, slots=True)
class Image:
    mime_type: str
    data: bytes


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text."""


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: str | tuple[str | Image, ...]
    """A tuple only if it has an image."""

    name: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    reasoning: str | None = None


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str | None = None
    parameters: JsonObject | None = None
    """A JSON schema."""

    strict: bool = False


@dataclass(frozen=True, slots=True)
class ToolUse:
    tools: tuple[Tool, ...] = ()
    """The model is told of all of them."""

    mode: Literal["none", "auto", "required"] = "auto"
    allowed: tuple[str, ...] | None = None
    """The names that it may call. None is all. A named call is one name, required, not parallel."""

    parallel: bool = True


@dataclass(frozen=True, slots=True)
class Chat:
    messages: tuple[Message, ...]
    tool_use: ToolUse = ToolUse()
    template_variables: JsonObject = field(default_factory=dict)
    add_generation_prompt: bool = True
    continue_final_message: bool = False


Prompt = Chat | str | tuple[int, ...]


@dataclass(frozen=True, slots=True)
class JsonFormat:
    schema: JsonObject | None = None
    """None is any object."""


@dataclass(frozen=True, slots=True)
class RegexFormat:
    pattern: str


@dataclass(frozen=True, slots=True)
class ChoiceFormat:
    choices: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class GrammarFormat:
    text: str
    """GBNF or Lark."""


Format = JsonFormat | RegexFormat | ChoiceFormat | GrammarFormat


@dataclass(frozen=True, slots=True)
class SamplingOptions:
    """Each is within its range. None leaves the choice to the model's defaults."""

    max_tokens: int | None = None
    """0 asks only for what is known of the prompt."""

    min_tokens: int = 0
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float | None = None
    seed: int | None = None
    stop_token_ids: tuple[int, ...] = ()
    ignore_eos: bool = False
    logit_bias: Mapping[int, float] = field(default_factory=dict)

    default_max_tokens: int | None = None
    """The protocol's own default. Unlike max_tokens, it gives way to a short context."""

    may_shorten: bool = False
    """Then max_tokens gives way too."""


@dataclass(frozen=True, slots=True)
class Service:
    """What decides a request's place in the queue."""

    priority: int = 0
    tenant: str = ""
    deadline_s: float | None = None
    """How long it may wait for a worker. None leaves that to the server."""


@dataclass(frozen=True, slots=True)
class GenerateRequest:
    prompt: Prompt
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    stop_strings: tuple[str, ...] = ()
    cache_salt: str = ""
    service: Service = field(default_factory=Service)
    choices: int = 1
    format: Format | None = None
    adapter: str | None = None
    top_logprobs: int | None = None
    """How many of the likeliest tokens to give beside each chosen one. None is no logprobs."""

    prompt_top_logprobs: int | None = None
    images: tuple[Image, ...] = ()
    """For the placeholders in a prompt that is not a chat."""

    caller: Caller = ANYONE


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int = 0
    """Of completion_tokens."""


class ToolCallDelta(NamedTuple):
    number: int
    """Counted from 0 in each choice. A call is complete before the next begins."""

    arguments: str
    """A further piece of the JSON text."""

    id: str | None = None
    name: str | None = None
    """It and the id come with a call's first delta only."""


class Logprob(NamedTuple):
    token_id: int
    spelling: bytes
    """It may be part of a character."""

    logprob: float
    rank: int


class TokenLogprobs(NamedTuple):
    chosen: Logprob
    likeliest: Sequence[Logprob]


@dataclass(slots=True)
class Delta:
    """What is new in a choice: reasoning comes before text, and text before calls."""

    text: str = ""
    finish_reason: FinishReason | None = None
    reasoning: str = ""
    tool_calls: Sequence[ToolCallDelta] = ()
    logprobs: Sequence[TokenLogprobs] = ()
    stop_string: str | None = None
    """The one that ended it."""


class Choice(Protocol):
    @property
    def finish_reason(self) -> FinishReason | None:
        """Once `read` has given it."""

    async def read(self) -> Delta:
        """Waits for tokens, and gives all since the last call, which may be nothing yet.

        The delta with a finish reason is the last. Raises RequestError.
        """


class LiveChoice(ABC):
    """A choice that can also be read with no task."""

    __slots__ = ()

    @abstractmethod
    def watch(self, on_news: Callable[[], object]) -> None:
        """Calls it once, as soon as `read` would not wait. It must only take note."""

    @abstractmethod
    def read_now(self) -> Delta:
        """As `read`, after such a call."""


class Generation(Protocol):
    """An answer under way. What is known of it is known once a choice's `read` has returned."""

    @property
    def choices(self) -> Sequence[Choice]: ...

    @property
    def worker(self) -> str: ...

    @property
    def usage(self) -> Usage:
        """The prompt counts once, and every choice's tokens count."""

    def prompt_text(self) -> str:
        """Of a prompt that is text or token ids."""

    def prompt_logprobs(self) -> Sequence[TokenLogprobs]:
        """One for each token, if asked for. The first token's logprob is NaN."""


class TextGenerator(Protocol):
    def generate(self, request: GenerateRequest) -> AbstractAsyncContextManager[Generation]:
        """Entering admits the request or raises RequestError. Leaving frees all that it holds."""
