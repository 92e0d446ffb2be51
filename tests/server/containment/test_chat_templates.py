"""A chat template comes with a model, from anyone."""

import pytest
from jinja2.exceptions import SecurityError

from headrace.core.errors import OperatorError
from headrace.text import chat_template
from headrace.text.chat_template import ChatTemplate
from headrace.text.template_probe import probe
from headrace.text.template_sandbox import TemplateLimitError

ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
GROWING = "{%% set ns = namespace(v='ab') %%}{%% for _ in range(64) %%}%s{%% endfor %%}{{ ns.v }}"


@pytest.fixture(autouse=True)
def little_time(monkeypatch):
    monkeypatch.setattr(chat_template, "_BASE_S", 0.05)


def render(source):
    return ChatTemplate(source, {}).render({"messages": [{"role": "user", "content": "Hi"}]})


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.__class__.__name__ }}",
        "{{ raise_exception.__globals__.keys() }}",
        "{{ (messages | attr('__class__')).mro() }}",
        "{{ '{0.__class__.__name__}'.format(messages) }}",
        "{{ messages.clear() }}",
    ],
)
def test_it_reaches_nothing_of_pythons_and_changes_nothing(source):
    with pytest.raises(SecurityError):
        render(source)


def test_it_reads_no_file():
    with pytest.raises(TypeError, match="no loader"):
        render(f"{{% include '{__file__}' %}}")


@pytest.mark.parametrize(
    "source",
    [
        ENDLESS,
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}"
        "{{ f(60) }}",
        "{{ 9 ** 999999 }}",
        "{{ 'a' * 200000000 }}",
        "{{ ['a' * 99999] * 9999 }}",
        "{{ 'a' | center(200000000) }}",
        "{{ 'a'.ljust(200000000) }}",
        "{{ '%200000000d' % 1 }}",
        "{{ '{:200000000}'.format(1) }}",
        "{{ ('a' * 20000).replace('a', 'b' * 20000) }}",
        "{{ range(20000) | map('string') | join('b' * 20000) }}",
        GROWING % "{% set ns.v = ns.v ~ ns.v %}",
        GROWING % "{% set ns.v = ns.v + ns.v %}",
        GROWING % "{% set ns.v = [ns.v, ns.v] %}",
        GROWING % "{% set v %}{{ ns.v }}{{ ns.v }}{% endset %}{% set ns.v = v %}",
    ],
)
def test_it_is_stopped_before_it_takes_the_servers_time_or_memory(source):
    with pytest.raises(TemplateLimitError):
        render(source)


def test_what_is_watched_still_works():
    source = (
        "{% for a, b in [(1, 'x' * 2)] %}{{ loop.length }} {{ '%03d' % a ~ b.ljust(3) }}"
        "{{ [2 ** 3, 4] | map('string') | join('+') | replace('+', '-') }}{% endfor %}"
        "{% set v | upper %}a{% endset %}{{ v }}{{ '{}'.format(5 % 3) }}"
    )
    assert render(source) == "1 001xx 8-4A2"


def test_one_that_never_ends_fails_its_models_load():
    with pytest.raises(OperatorError, match="takes too long"):
        probe(ChatTemplate(ENDLESS, {}))
