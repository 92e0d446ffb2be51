"""The sampling options of a request, by OpenAI's and vLLM's names, on any front end."""

from typing import Annotated

from msgspec import Meta

from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.generation import GenerateRequest, Prompt, SamplingOptions, Service
from headrace.text.format_options import FormatOptions

_INT32_MAX = 2**31 - 1

TokenId = Annotated[int, Meta(ge=0, le=_INT32_MAX)]
_TokenLimit = Annotated[int, Meta(ge=1, le=_INT32_MAX)]
_Probability = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Bias = Annotated[float, Meta(ge=-100, le=100)]
# Stop strings are searched for at every token, on the loop that serves everyone.
_StopString = Annotated[str, Meta(max_length=256)]


class RequestOptions(FormatOptions, kw_only=True):
    n: Annotated[int, Meta(ge=1, le=128)] | None = None
    max_tokens: _TokenLimit | None = None
    max_completion_tokens: _TokenLimit | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: _Probability | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    seed: int | None = None
    stop: _StopString | Annotated[list[_StopString], Meta(max_length=64)] | None = None
    logit_bias: Annotated[dict[str, _Bias], Meta(max_length=1024)] | None = None
    # vLLM's
    top_k: Annotated[int, Meta(ge=-1, le=_INT32_MAX)] | None = None
    min_p: _Probability | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    min_tokens: Annotated[int, Meta(ge=0, le=_INT32_MAX)] | None = None
    ignore_eos: bool | None = None
    stop_token_ids: Annotated[list[TokenId], Meta(max_length=1024)] | None = None
    cache_salt: Annotated[str, Meta(max_length=1024)] | None = None
    priority: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None

    @classmethod
    def names(cls) -> tuple[str, ...]:
        return cls.__struct_fields__

    def request(self, prompt: Prompt, default_max_tokens: int | None) -> GenerateRequest:
        max_tokens = self.max_completion_tokens or self.max_tokens
        min_tokens = self.min_tokens or 0
        if max_tokens is not None and min_tokens > max_tokens:
            raise InvalidRequestError(
                f"min_tokens is {min_tokens}, which is more than the limit of {max_tokens}.",
                "min_tokens",
            )
        if self.seed is not None and not -(2**63) <= self.seed < 2**64:
            raise InvalidRequestError("Invalid 'seed': it must fit in 64 bits.", "seed")
        sampling = SamplingOptions(
            max_tokens=max_tokens,
            min_tokens=min_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            min_p=self.min_p,
            presence_penalty=self.presence_penalty or 0.0,
            frequency_penalty=self.frequency_penalty or 0.0,
            repetition_penalty=self.repetition_penalty,
            seed=self.seed,
            stop_token_ids=tuple(self.stop_token_ids or ()),
            ignore_eos=bool(self.ignore_eos),
            logit_bias={_token_id(key): bias for key, bias in (self.logit_bias or {}).items()},
            default_max_tokens=default_max_tokens,
        )
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        return GenerateRequest(
            prompt,
            sampling,
            tuple(filter(None, stops)),
            self.cache_salt or "",
            Service(self.priority or 0),
            self.n or 1,
            self.format(),
        )


def _token_id(key: str) -> int:
    if not (key.isascii() and key.isdigit() and len(key) <= 10):
        raise InvalidRequestError(
            f"Invalid 'logit_bias': its key {quoted(key)} is not a token id.", "logit_bias"
        )
    return int(key)
