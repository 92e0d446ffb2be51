"""A checkpoint's way from prompts to token ids, and from token ids back to text."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.core.errors import ContextLengthError, InvalidRequestError
from headrace.core.generation import Chat, GenerateRequest, Prompt
from headrace.text.answer import Answer, ParsedAnswer, Stops
from headrace.text.chat_style import ChatStyle
from headrace.text.detokenizer import Detokenizer, Spellings
from headrace.text.free_reader import read_freely
from headrace.text.guided_reader import read_guided
from headrace.text.outline import Outline, outline_of
from headrace.text.tokenizer import TooManyTokensError, encode, load_tokenizer
from headrace.text.tokenizer_config import read_tokenizer_config

if TYPE_CHECKING:
    from headrace.text.grammar.constraint import Constraint

# Four times the longest contexts, and a bound on the memory that one request can take.
MOST_TOKENIZED = 1 << 22


@dataclass(frozen=True, slots=True)
class Encoded:
    token_ids: list[int]
    outline: Outline
    constraint: "Constraint | None"


class TextCodec:
    def __init__(
        self,
        checkpoint: Path,
        chat_template: str | None = None,
        tool_call_parser: str | None = None,
        reasoning_parser: str | None = None,
    ) -> None:
        config = read_tokenizer_config(checkpoint)
        sources = {"default": chat_template} if chat_template else config.chat_templates
        self._style = ChatStyle(sources, config.named_tokens, tool_call_parser, reasoning_parser)
        self._tokenizer = load_tokenizer(checkpoint, config)
        self._spellings: dict[tuple[str, ...], Spellings] = {(): Spellings(self._tokenizer)}
        """By the markers that they show."""
        added = self._tokenizer.get_added_tokens_decoder()
        self._added_ids = {token.content: token_id for token_id, token in added.items()}
        eos_token = config.named_tokens.get("eos_token")
        self.eos_token_id: int | None = self._tokenizer.token_to_id(eos_token or "")
        self.end_token_ids = list(self._ids_of(self._style.stop_markers).values())
        """Those that end an answer in the model's forms, which its configuration may not name."""

    @property
    def can_chat(self) -> bool:
        return self._style.can_chat

    def encode(self, request: GenerateRequest, *, vocab_size: int, context_tokens: int) -> Encoded:
        """Ids that the model has, and that leave room for an answer. Safe on any thread."""
        prompt, style = request.prompt, self._style
        text, field, outline = prompt, "prompt", Outline(format=request.format)
        if isinstance(prompt, Chat):
            text, field = style.render(prompt), "messages"
            outline = outline_of(
                prompt, text, request.format, style.call_form, style.reasoning_form
            )
        assert not isinstance(text, Chat)
        try:
            # A template writes its own BOS.
            token_ids = self._token_ids(text, context_tokens, not isinstance(prompt, Chat))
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
        if not outline.is_guided:
            return Encoded(token_ids, outline, None)
        spellings = self._spellings_with(outline.markers)
        if any(each < vocab_size and spellings[each] for each in request.sampling.stop_token_ids):
            raise InvalidRequestError(
                "stop_token_ids has a token that could end a format or a tool call halfway.",
                "stop_token_ids",
            )
        from headrace.text.grammar.constraint import constrain  # llguidance, which few need

        return Encoded(token_ids, outline, constrain(outline, self._ids_of(outline.markers)))

    def new_answer(
        self, request: GenerateRequest, encoded: Encoded, stop_token_ids: Container[int]
    ) -> Answer:
        outline, has_format = encoded.outline, request.format is not None
        # A format holds for the text as the tokens spell it, with any space at its start.
        prompt = request.prompt
        continues = has_format or not isinstance(prompt, Chat) or prompt.continue_final_message
        detokenizer = Detokenizer(self._spellings_with(outline.markers), continues=continues)
        stops = Stops(request.stop_strings, stop_token_ids, request.sampling.min_tokens, has_format)
        if outline.reasoning is None and outline.calls is None:
            return Answer(detokenizer, stops)
        read = partial(read_freely, outline)
        if encoded.constraint is not None:
            read = partial(read_guided, outline, encoded.constraint.schemas)
        return ParsedAnswer(detokenizer, stops, read, expects_calls=outline.calls is not None)

    def tokenize(self, prompt: Prompt, add_special_tokens: bool | None = None) -> list[int]:
        """Whatever the context holds. Safe on any thread."""
        if add_special_tokens is None:
            add_special_tokens = not isinstance(prompt, Chat)
        text = self._style.render(prompt) if isinstance(prompt, Chat) else prompt
        try:
            return self._token_ids(text, MOST_TOKENIZED, add_special_tokens)
        except TooManyTokensError as error:
            raise InvalidRequestError(
                f"The text has at least {error.at_least} tokens, and no more than "
                f"{MOST_TOKENIZED} are counted."
            ) from None

    def decode(self, token_ids: Sequence[int]) -> str:
        """Special tokens are written out."""
        # The batch form lets go of the GIL.
        return str(self._tokenizer.decode_batch([list(token_ids)], skip_special_tokens=False)[0])

    def spell(self, token_id: int) -> bytes:
        """A token by itself, special or not."""
        spelling = self._spellings[()][token_id] or self._tokenizer.id_to_token(token_id) or ""
        return spelling.encode() if isinstance(spelling, str) else spelling

    def _token_ids(self, text: str | tuple[int, ...], limit: int, adds_special: bool) -> list[int]:
        if isinstance(text, tuple):
            return list(text)
        return encode(self._tokenizer, text, add_special_tokens=adds_special, limit=limit)

    def _spellings_with(self, markers: tuple[str, ...]) -> Spellings:
        if markers not in self._spellings:
            self._spellings[markers] = Spellings(self._tokenizer, markers)
        return self._spellings[markers]

    def _ids_of(self, markers: Sequence[str]) -> dict[str, int]:
        return {marker: self._added_ids[marker] for marker in markers if marker in self._added_ids}


def _too_long(count: str, context_tokens: int, field: str) -> ContextLengthError:
    return ContextLengthError(
        f"The prompt has {count} tokens, but the model's context holds {context_tokens}, "
        "for the prompt and the answer together.",
        field,
    )
