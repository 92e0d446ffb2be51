"""A call as one JSON object, with the name beside the arguments, as many forms have it."""

from typing import Any

from headrace.text.forms.form import Call, CallForm
from headrace.text.forms.scanner import decode_json

BARE = CallForm(
    sign="",
    before_name='{"name": "',
    after_name='", "arguments": ',
    after_arguments="}",
    separator="\n",
    only_first=True,
)
"""What a grammar makes a model write whose own form is not known."""


def call_in(document: Any) -> Call:
    """Raises ValueError."""
    if not isinstance(document, dict) or not isinstance(name := document.get("name"), str):
        raise ValueError("not a call")
    given = [document[key] for key in ("arguments", "parameters") if key in document]
    # Arguments that stand beside the name would be lost.
    if not given and document.keys() - {"name", "type", "id"}:
        raise ValueError("not a call")
    arguments = given[0] if given else {}
    return name, decode_json(arguments) if isinstance(arguments, str) else arguments
