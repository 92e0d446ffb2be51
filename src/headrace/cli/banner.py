"""What the server prints once it is ready: its models, its addresses and a request to paste."""

import json
import shlex
from collections.abc import Mapping
from urllib.parse import quote

from headrace.repository.catalog import Catalog
from headrace.repository.encoder_calls import embeds_or_ranks
from headrace.repository.language.model import LanguageModel
from headrace.repository.served import ServedModel
from headrace.repository.text_tensors.served_language_model import ServedLanguageModel

_EXAMPLE_TOKENS = 64
_KEY_OPTION = '-H "Authorization: Bearer $HEADRACE_API_KEY"'


def banner(
    catalog: Catalog, addresses: Mapping[str, str], *, needs_key: bool, load_s: float
) -> str:
    """The addresses are by "http", "grpc" and "metrics", for the ports that are on."""
    wanted = [entry for entry in catalog.entries.values() if entry.is_required]
    loaded = sum(bool(entry.serving) for entry in wanted)
    state = "is ready" if loaded == len(wanted) else f"is up, with {loaded} of {len(wanted)} models"
    if loaded == len(wanted) and not all(
        each.is_ready for each in catalog.language_models.values()
    ):
        state = "is up"
    lines = ["", f"Headrace {state} (loading took {load_s:.1f} s).", ""]
    for model in catalog.served():
        if isinstance(model, ServedLanguageModel):
            is_alone = len(catalog.entries[model.name].serving) == 1
            title = model.name if is_alone else f"{model.name}, version {model.version}"
            lines += [*_language_lines(title, model.language), ""]
        else:
            lines.append(_tensor_line(model))
    lines += [""] * bool(lines[-1])
    has_encoder = any(embeds_or_ranks(each.signature) for each in catalog.served())
    speaks_text = has_encoder or bool(catalog.text_model_names)
    for label, port, path in (
        *([("API", "http", "/v1")] if speaks_text else []),
        *(("v2 HTTP", "http", "/v2"), ("v2 gRPC", "grpc", ""), ("Console", "http", "/ui")),
        ("Metrics", "metrics", "/metrics"),
    ):
        lines += [f"  {label:<10}{addresses[port]}{path}"] if port in addresses else []
    lines.append("")
    if "http" in addresses and loaded:
        hint = "Try it, with the key in HEADRACE_API_KEY:" if needs_key else "Try it:"
        lines += [hint, "", *_examples(catalog, addresses["http"], needs_key)]
    return "\n".join(lines)


def _language_lines(title: str, model: LanguageModel) -> list[str]:
    lines = [f"  Model     {title}"]
    if not model.is_ready:
        return [*lines, "            It waits for a `headrace worker` to join."]
    lines.append(f"  Context   {model.description.max_model_len:,} tokens")
    for worker in (each.worker for each in model.replicas.everyone if each.worker):
        facts = worker.link.description
        lines += [
            f"  Worker    {worker.name}: {facts.compute_path}",
            f"            {facts.max_num_seqs} requests at a time, KV cache of "
            f"{facts.total_blocks * facts.block_size:,} tokens"
            + (f" in {facts.kv_cache_bytes / 2**20:,.0f} MiB" if facts.kv_cache_bytes else ""),
        ]
    return lines


def _tensor_line(model: ServedModel) -> str:
    count = len(model.pids)
    instances = f"{count} {model.config.backend} instance{'s' * (count != 1)}"
    what = "an ensemble" if model.steps else instances
    return f"  Model     {model.name}, version {model.version}: {what}"


def _examples(catalog: Catalog, http_url: str, needs_key: bool) -> list[str]:
    if not catalog.language_models:
        url = f"{http_url}/v2/models/{quote(next(catalog.served()).name)}"
        return [f"  curl {shlex.quote(url)}" + f" {_KEY_OPTION}" * needs_key, ""]
    name, model = max(catalog.language_models.items(), key=lambda entry: entry[1].can_chat)
    lines = [_curl(name, model, http_url, needs_key), ""]
    if model.can_chat:
        lines += [f"  {shlex.join(['headrace', 'chat', '--url', http_url, '--model', name])}", ""]
    return lines


def _curl(name: str, model: LanguageModel, http_url: str, needs_key: bool) -> str:
    body: dict[str, object] = {"model": name}
    if model.can_chat:
        path, body["messages"] = "chat/completions", [{"role": "user", "content": "Hello!"}]
    else:
        path, body["prompt"] = "completions", "Once upon a time"
    body["max_tokens"] = min(
        _EXAMPLE_TOKENS, model.description.max_model_len // 4 or _EXAMPLE_TOKENS
    )
    parts = [
        f"curl {shlex.quote(f'{http_url}/v1/{path}')} -H 'Content-Type: application/json'",
        *([_KEY_OPTION] if needs_key else []),
        f"-d {shlex.quote(json.dumps(body))}",
    ]
    return "  " + " \\\n    ".join(parts)
