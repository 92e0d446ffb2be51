"""Fetches a chat's remote images, from the hosts that the operator has listed and no others."""

import asyncio
import contextlib
import dataclasses
import functools
import ssl
from collections.abc import Container, Sequence

import httpx

from headrace import __version__
from headrace.api.images import RemoteImage
from headrace.core.errors import InvalidRequestError, UnsupportedOptionError, quoted
from headrace.core.generation import Chat, GenerateRequest, Image, Message
from headrace.core.images import check_size, image_of

_MAX_REMOTE_IMAGES = 16
_MAX_REMOTE_BYTES = 64 << 20
_MAX_REDIRECTS = 3
_TIME_LIMIT_S = 10
# A compressed body is never unpacked, so its size on the wire is its size.
_HEADERS = {"user-agent": f"headrace/{__version__}", "accept-encoding": "identity"}
_USUAL_PORTS = {"http": 80, "https": 443}

# Of all requests together, which bounds the memory that downloads hold.
_FETCHING = asyncio.Semaphore(16)


async def with_remote_images(request: GenerateRequest, hosts: Container[str]) -> GenerateRequest:
    if not isinstance(request.prompt, Chat):
        return request
    messages = await fetched(request.prompt.messages, hosts)
    if messages is request.prompt.messages:
        return request
    chat = dataclasses.replace(request.prompt, messages=messages)
    return dataclasses.replace(request, prompt=chat)


async def fetched(messages: tuple[Message, ...], hosts: Container[str]) -> tuple[Message, ...]:
    remote = [
        part
        for message in messages
        if not isinstance(message.content, str)
        for part in message.content
        if isinstance(part, RemoteImage)
    ]
    if not remote:
        return messages
    if len(remote) > _MAX_REMOTE_IMAGES:
        raise InvalidRequestError(
            f"A request may point to {_MAX_REMOTE_IMAGES} images, and this has {len(remote)}.",
            remote[_MAX_REMOTE_IMAGES].path,
        )
    images = await _fetch_all(remote, hosts)
    return tuple(_filled(each, images) for each in messages)


def _filled(message: Message, images: dict[str, Image]) -> Message:
    if isinstance(message.content, str):
        return message
    parts = (images[p.url] if isinstance(p, RemoteImage) else p for p in message.content)
    return dataclasses.replace(message, content=tuple(parts))


async def _fetch_all(remote: Sequence[RemoteImage], hosts: Container[str]) -> dict[str, Image]:
    urls = [_allowed(each.url, each.path, hosts) for each in remote]
    images: dict[str, Image] = {}
    path, size = remote[0].path, 0
    # A bare transport knows no proxy, .netrc or cookie, follows no redirect, and logs no URL.
    transport = httpx.AsyncHTTPTransport(verify=await asyncio.to_thread(_tls), trust_env=False)
    try:
        async with asyncio.timeout(_TIME_LIMIT_S), _FETCHING, transport:
            for each, url in zip(remote, urls, strict=True):
                path = each.path
                if each.url not in images:
                    images[each.url] = image_of(await _fetch(transport, url, path, hosts), path)
                size += len(images[each.url].data)
                if size > _MAX_REMOTE_BYTES:
                    raise _failure(path, f"the request's images exceed {_MAX_REMOTE_BYTES} bytes")
    except TimeoutError:
        raise _failure(path, f"the request's images took more than {_TIME_LIMIT_S} s") from None
    except (httpx.HTTPError, OSError) as error:
        raise _failure(path, f"the connection failed ({type(error).__name__})") from None
    return images


async def _fetch(
    transport: httpx.AsyncHTTPTransport, url: httpx.URL, path: str, hosts: Container[str]
) -> bytes:
    for _ in range(1 + _MAX_REDIRECTS):
        response = await transport.handle_async_request(httpx.Request("GET", url, headers=_HEADERS))
        async with contextlib.aclosing(response):
            if response.has_redirect_location:
                url = _allowed(response.headers["location"], path, hosts, base=url)
                continue
            if response.status_code != 200:
                raise _failure(path, f"its host answered {response.status_code}")
            data = bytearray()
            async for part in response.aiter_raw():
                data += part
                check_size(len(data), path)
            return bytes(data)
    raise _failure(path, f"it was redirected more than {_MAX_REDIRECTS} times")


def _allowed(
    text: str, path: str, hosts: Container[str], base: httpx.URL | None = None
) -> httpx.URL:
    """The URL that is checked is the very one that is fetched, so no two parsers can disagree."""
    try:
        url = httpx.URL(text) if base is None else base.join(text)
    except (httpx.InvalidURL, ValueError):
        raise _failure(path, "the URL is malformed") from None
    if url.scheme not in _USUAL_PORTS or url.userinfo:
        raise _failure(path, "the URL must be HTTP or HTTPS, with no user name or password")
    host = url.raw_host.decode("latin-1").lower()
    host = f"[{host}]" if ":" in host else host
    port = _USUAL_PORTS[url.scheme] if url.port is None else url.port
    if f"{host}:{port}" in hosts or (host in hosts and port == _USUAL_PORTS[url.scheme]):
        return url
    raise UnsupportedOptionError(
        f"'{path}' {'points' if base is None else 'is redirected'} to {quoted(f'{host}:{port}')}, "
        "which is not in the server's --allowed-media-domains. Send the image itself, in base64.",
        path,
    )


def _failure(path: str, cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"The image in '{path}' could not be fetched: {cause}.", path)


@functools.cache
def _tls() -> ssl.SSLContext:
    """The system's authorities, which take tens of milliseconds to read."""
    return ssl.create_default_context()
