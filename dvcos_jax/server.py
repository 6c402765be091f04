"""Puts a model behind HTTP. It logs no text, and no request at all.

POST /predict   {"texts": [...]} gives a list, with an object of `predict`'s columns for each
GET /health     gives the status, and the share of recent texts that were unfamiliar
"""

import asyncio
import hmac
import json
import signal
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from dvcos_jax.common.errors import DvcosError
from dvcos_jax.common.progress import say
from dvcos_jax.predictor.answers import Answerer
from dvcos_jax.predictor.decoders import UNFAMILIAR

TOKEN = "DVCOS_TOKEN"  # A flag would show it in the list of processes.
_SHORTEST_TOKEN = 16
_MOST_BYTES, _MOST_TEXTS = 1_000_000, 1000  # in a request
_MOST_WAITING = 64_000_000  # bytes of requests, each of which counts for at least
_LEAST_BYTES = 16_000
_BATCH = 256  # texts, beyond which no more requests join one
_SECONDS_TO_SEND = 10
_WORDS_TO_WARM = (1, 6, 12, 24, 48, 96, 192, 384, 768)


@contextmanager
def bind(host: str, port: int, token: str) -> Iterator[socket.socket]:
    """Takes the port, so that a fault shows before the model loads. It does not listen yet."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not ip_address(address[0]).is_loopback and len(token) < _SHORTEST_TOKEN:
            raise DvcosError(
                f"Other machines can reach {host}, so it needs a token. Set {TOKEN} to a secret of "
                f"{_SHORTEST_TOKEN} characters or more, or leave out --host."
            )
        # asyncio turns off Nagle's delay only where the protocol is named.
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    except (OSError, UnicodeError) as error:
        raise DvcosError(f"Cannot listen at {host!r}: {error}. Choose another --host.") from error
    with listener:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except OSError as error:
            raise DvcosError(
                f"Cannot listen at {host}, port {port}: {error.strerror}. Choose another --port "
                f"or --host."
            ) from error
        yield listener


def run(
    answerer: Answerer, listener: socket.socket, token: str, announce: Callable[[str], None]
) -> None:
    """Warms the model and serves it. After SIGTERM, it returns once all have their answers."""
    _warm(answerer)
    app = make_app(answerer, token)
    config = uvicorn.Config(app, lifespan="off", ws="none", access_log=False, log_level="error")
    server = uvicorn.Server(config)
    if threading.current_thread() is threading.main_thread():
        # uvicorn takes the signal while it runs, and then raises it again.
        signal.signal(signal.SIGTERM, server.handle_exit)
    listener.listen(config.backlog)
    host, port = listener.getsockname()[:2]
    announce(f"http://{f'[{host}]' if ':' in host else host}:{port}")
    server.run([listener])


def make_app(answerer: Answerer, token: str) -> Starlette:
    batcher = _Batcher(answerer)

    async def predict(request: Request) -> Response:
        if refusal := _refusal(request, token):
            raise refusal
        with batcher.room_for(size := _stated_size(request)):
            texts = _parse(await _read_body(request, size), answerer)
            return _respond(await batcher.answer(texts))

    async def health(request: Request) -> Response:
        found: dict[str, Any] = {"status": "ok"}
        if not _refusal(request, token):
            found |= {name: answerer.counts[name] for name in ("texts", "unanswered")}
            recent = answerer.recent.copy()
            found["unfamiliar_share"] = round(sum(recent) / len(recent), 4) if recent else None
            found["expected_share"] = UNFAMILIAR
        return _respond(found)

    async def refuse(_: Request, error: Any) -> Response:
        return _respond({"error": error.detail}, error.status_code, error.headers)

    routes = [Route("/predict", predict, methods=["POST"]), Route("/health", health)]
    return Starlette(routes=routes, exception_handlers={HTTPException: refuse})


class _Batcher:
    """Runs the model in one thread, on all the requests that came while it was busy."""

    def __init__(self, answerer: Answerer) -> None:
        self._answerer, self._thread = answerer, ThreadPoolExecutor(1)
        self._waiting: deque[tuple[list[Any], asyncio.Future[Any]]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._bytes = 0

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        if self._bytes + (size := max(size, _LEAST_BYTES)) > _MOST_WAITING:
            raise HTTPException(503, "Too many requests wait. Try again.", {"Retry-After": "1"})
        self._bytes += size
        try:
            yield
        finally:
            self._bytes -= size

    async def answer(self, texts: list[Any]) -> list[dict[str, Any]]:
        self._waiting.append((texts, answered := asyncio.get_running_loop().create_future()))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())
        if (records := await answered) is None:
            raise HTTPException(500, "The model failed on these texts.")
        return records

    async def _work(self) -> None:
        while self._waiting:
            batch, size = [], 0
            while self._waiting and size < _BATCH:
                batch.append(self._waiting.popleft())
                size += len(batch[-1][0])
            requests, loop = [texts for texts, _ in batch], asyncio.get_running_loop()
            results = await loop.run_in_executor(self._thread, self._run, requests)
            for (_, answered), records in zip(batch, results, strict=True):
                if not answered.cancelled():
                    answered.set_result(records)

    def _run(self, requests: list[list[Any]]) -> list[Any]:
        """Returns each request's records, or `None` for one on which the model fails alone."""
        try:
            records = iter(self._answerer.records([text for texts in requests for text in texts]))
            return [[next(records) for _ in texts] for texts in requests]
        except Exception as error:
            if len(requests) > 1:
                return [self._run([texts])[0] for texts in requests]
            say(f"A request failed with {type(error).__name__}")  # Its message may quote a text.
            return [None]


def _refusal(request: Request, token: str) -> HTTPException | None:
    """Without a token, it refuses a web page whose own name has been pointed at this machine."""
    if token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
        if scheme.lower() == "bearer" and is_right:
            return None
        remedy = "Send the header Authorization: Bearer TOKEN."
        return HTTPException(401, remedy, {"WWW-Authenticate": "Bearer"})
    with suppress(ValueError):
        if (host := request.url.hostname or "") == "localhost" or ip_address(host).is_loopback:
            return None
    return HTTPException(403, f"Call this server as localhost, or start it with {TOKEN} set.")


def _stated_size(request: Request) -> int:
    """Returns the most bytes that the body may turn out to have."""
    if (size := int(request.headers.get("content-length", _MOST_BYTES))) > _MOST_BYTES:
        raise _too_large()
    return size


async def _read_body(request: Request, most: int) -> bytearray:
    body = bytearray()
    try:
        async with asyncio.timeout(_SECONDS_TO_SEND):
            async for piece in request.stream():
                body += piece
                if len(body) > most:
                    raise _too_large()
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The body did not arrive.", {"Connection": "close"}) from None
    return body


def _too_large() -> HTTPException:
    limits = f"{_MOST_BYTES:,} bytes and {_MOST_TEXTS:,} texts"
    return HTTPException(413, f"A request may have {limits}. Split it.")


def _parse(body: bytearray, answerer: Answerer) -> list[Any]:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        found = None
    if not (isinstance(found, dict) and [*found] == ["texts"] and isinstance(found["texts"], list)):
        raise HTTPException(400, 'The body must be JSON, as in {"texts": ["one", "another"]}.')
    if len(found["texts"]) > _MOST_TEXTS:
        raise _too_large()
    try:
        return answerer.read(found["texts"])
    except DvcosError as error:
        raise HTTPException(400, str(error)) from None


def _respond(content: Any, status: int = 200, headers: Any = None) -> Response:
    """Escapes all but ASCII, since UTF-8 cannot hold a lone surrogate."""
    return Response(json.dumps(content), status, headers, "application/json")


def _warm(answerer: Answerer) -> None:
    """Compiles for texts of each length, alone and in batches, and builds what typos need."""
    for words in _WORDS_TO_WARM:
        for count in (1, 4, 16, 64)[: 4 if words < 100 else 2]:
            texts = [f"{'the ' * (words - 1)}wrold {number}" for number in range(count)]
            try:
                inputs = answerer.read(texts)
            except DvcosError:  # The task takes pairs.
                inputs = answerer.read(zip(texts, texts, strict=True))
            answerer.records(inputs)
    answerer.counts.clear()
    answerer.recent.clear()
