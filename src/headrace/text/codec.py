"""A checkpoint's way from prompts to token ids, and from token ids back to text."""

from collections.abc import Sequence
from pathlib import Path

from headrace.core.errors import ContextLengthError, InvalidRequestError
from headrace.core.generation import Chat, GenerateRequest, Prompt
from headrace.text.answer import Answer
from headrace.text.chat_template import ChatTemplate
from headrace.text.detokenizer import Detokenizer, Spellings
from headrace.text.tokenizer import TooManyTokensError, encode, load_tokenizer
from headrace.text.tokenizer_config import read_tokenizer_config

# Four times the longest contexts. Tokenising takes about 100 bytes of memory for each token.
_MOST_TOKENIZED = 1 << 22


class TextCodec:
    def __init__(
        self,
        checkpoint: Path,
        chat_template: str | None = None,
        tool_call_parser: str | None = None,
        reasoning_parser: str | None = None,
    ) -> None:
        config = read_tokenizer_config(checkpoint)
        source = chat_template or config.chat_template
        self._template = ChatTemplate(source, config.named_tokens) if source else None
        self._tokenizer = load_tokenizer(checkpoint, config)
        self._spellings = Spellings(self._tokenizer)
        eos_token = config.named_tokens.get("eos_token")
        self.eos_token_id: int | None = self._tokenizer.token_to_id(eos_token or "")

    @property
    def can_chat(self) -> bool:
        return self._template is not None

    def encode(self, prompt: Prompt, *, vocab_size: int, context_tokens: int) -> list[int]:
        """Ids that the model has, and that leave room for an answer. Safe on any thread."""
        field = "messages" if isinstance(prompt, Chat) else "prompt"
        try:
            token_ids = self._token_ids(prompt, context_tokens)
        except TooManyTokensError as error:
            raise _too_long(f"at least {error.at_least}", context_tokens, field) from None
        if not token_ids:
            raise InvalidRequestError("The prompt has no tokens.", field)
        if len(token_ids) >= context_tokens:
            raise _too_long(str(len(token_ids)), context_tokens, field)
        # Text can fail this too: a tokenizer may have tokens that were added after training.
        if (highest := max(token_ids)) >= vocab_size:
            raise InvalidRequestError(
                f"The prompt has token id {highest}, but the model's ids end at {vocab_size - 1}.",
                field,
            )
        return token_ids

    def tokenize(self, prompt: Prompt, add_special_tokens: bool | None = None) -> list[int]:
        """Whatever the context holds. Safe on any thread."""
        try:
            return self._token_ids(prompt, _MOST_TOKENIZED, add_special_tokens)
        except TooManyTokensError as error:
            raise InvalidRequestError(
                f"The text has at least {error.at_least} tokens, and no more than "
                f"{_MOST_TOKENIZED} are counted."
            ) from None

    def decode(self, token_ids: Sequence[int]) -> str:
        """Special tokens are written out."""
        return str(self._tokenizer.decode(list(token_ids), skip_special_tokens=False))

    def spell(self, token_id: int) -> bytes:
        """A token by itself, special or not."""
        spelling = self._spellings[token_id] or self._tokenizer.id_to_token(token_id) or ""
        return spelling.encode() if isinstance(spelling, str) else spelling

    def new_answer(self, request: GenerateRequest) -> Answer:
        detokenizer = Detokenizer(self._spellings, continues=not isinstance(request.prompt, Chat))
        return Answer(detokenizer, request.stop_strings, request.sampling.min_tokens)

    def _token_ids(self, prompt: Prompt, limit: int, adds_special: bool | None = None) -> list[int]:
        if isinstance(prompt, tuple):
            return list(prompt)
        if isinstance(prompt, str):
            return encode(
                self._tokenizer, prompt, add_special_tokens=adds_special is not False, limit=limit
            )
        if self._template is None:
            raise InvalidRequestError(
                "This model has no chat template. Ask it for a plain completion, "
                "or start the server with --chat-template.",
                "messages",
            )
        # A template writes its own BOS.
        text = self._template.render(prompt)
        return encode(self._tokenizer, text, add_special_tokens=adds_special is True, limit=limit)


def _too_long(count: str, context_tokens: int, field: str) -> ContextLengthError:
    return ContextLengthError(
        f"The prompt has {count} tokens, but the model's context holds {context_tokens}, "
        "for the prompt and the answer together.",
        field,
    )
