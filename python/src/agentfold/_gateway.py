"""Requests to the gateway, and when to repeat them."""

import asyncio
import inspect
import json
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

log = logging.getLogger("agentfold")

Token = str | Callable[[], str | Awaitable[str]] | None
Reader = Callable[[bytes], Any]
Query = Mapping[str, str | int | None]

# How long a gateway that has never answered is tried before its URL is blamed.
_START_UP = 2.0
# Three of the gateway's keep-alives.
_SILENCE = 45.0

encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class GatewayError(Exception):
    """A refusal by the gateway, or by a proxy in front of it. `code` is stable."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class FencedError(GatewayError):
    """Another runtime has taken over the session, or it was deleted."""


def refusal(status: int, body: Any) -> GatewayError:
    error = body.get("error") if isinstance(body, dict) else None
    if not isinstance(error, dict) or "code" not in error:
        return GatewayError(status, "http_error", f"the gateway's URL answers with the status {status}")
    return (FencedError if error["code"] == "fenced" else GatewayError)(status, error["code"], error.get("message", ""))


def is_passing(error: Exception) -> bool:
    """Report whether waiting can fix a request's error."""
    if not isinstance(error, GatewayError):
        return True
    if error.status >= 500:
        return error.code not in ("store_full", "damaged", "newer_format")
    return error.status in (408, 429, 499) or error.code == "broken_body"


def backoff(failures: int) -> float:
    """Return the wait after some failures in a row. The jitter spreads the replicas of a gateway that restarts."""
    return min(2.0, 0.05 * 2.0 ** min(failures, 6)) * random.uniform(0.5, 1)


def session_path(session_id: str, route: str, query: Query | None = None) -> str:
    # Dots are escaped too, or the ids "." and ".." would be steps of the path.
    path = f"v1/sessions/{quote(session_id, safe='').replace('.', '%2E')}/{route}"
    return f"{path}?{urlencode({k: v for k, v in query.items() if v is not None})}" if query else path


class Gateway:
    def __init__(self, http: aiohttp.ClientSession, url: str, token: Token) -> None:
        base = URL(url)
        if base.scheme not in ("http", "https") or not base.host or base.user or base.query:
            raise ValueError("the gateway's URL should look like https://agents.example.com, with the token apart")
        self._http = http
        self._base = str(base).rstrip("/") + "/"
        self._token = token

    @asynccontextmanager
    async def _open(self, path: str, body: str | None, timeout: aiohttp.ClientTimeout) -> AsyncIterator[aiohttp.ClientResponse]:
        method, url = "GET" if body is None else "POST", URL(self._base + path, encoded=True)
        for last in (not callable(self._token), True):  # a token may expire during a request
            token = self._token() if callable(self._token) else self._token
            if inspect.isawaitable(token):
                token = await token
            headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token.strip()}"} if token else {})
            # A redirect would turn a POST into a GET that succeeds, with nothing published.
            request = self._http.request(method, url, data=body, headers=headers, timeout=timeout, allow_redirects=False)
            async with request as response:
                if response.status == 200:
                    yield response
                    return
                if last or response.status != 401:
                    raise refusal(response.status, await response.json() if response.content_type == "application/json" else None)

    async def attempt(self, path: str, body: str | None, timeout: float, read: Reader = json.loads) -> Any:
        """Make one attempt at a request, which is a GET if it has no body."""
        async with self._open(path, body, aiohttp.ClientTimeout(total=timeout)) as response:
            return read(await response.read())

    async def persist(self, path: str, body: object, timeout: float, read: Reader = json.loads) -> Any:
        """Repeat a request until it is answered or refused."""
        text, failures = None if body is None else encode(body), 0
        while True:
            try:
                return await self.attempt(path, text, timeout, read)
            except Exception as error:
                if not is_passing(error):
                    raise
                if failures == 5:
                    log.warning("the gateway does not answer; still trying: %r", error)
            await asyncio.sleep(backoff(failures))
            failures += 1

    async def greet(self) -> None:
        """Check the URL and the token."""
        started = time.monotonic()
        while True:
            try:
                await self.attempt("v1/me", None, 10)
                return
            except Exception as error:
                if not is_passing(error):
                    raise
                if time.monotonic() - started > _START_UP:
                    advice = 'start one with "agentfold serve", or set AGENTFOLD_GATEWAY_URL'
                    raise ConnectionError(f"no answer from an agentfold gateway at {self._base}; {advice}") from error
            await asyncio.sleep(0.1)

    async def follow(self, path: str, hear: Callable[[Any], None]) -> None:
        """Read a stream of server-sent events, from its start again after each break, until the gateway refuses it."""
        failures = 0
        while True:
            try:
                async with self._open(path, None, aiohttp.ClientTimeout(sock_connect=10, sock_read=_SILENCE)) as response:
                    rest = b""
                    async for chunk in response.content.iter_any():
                        *lines, rest = (rest + chunk).split(b"\n")
                        for line in lines:
                            if line.startswith(b"data:"):
                                hear(json.loads(line[5:]))
                        failures = 0
            except Exception as error:
                if not is_passing(error):
                    raise
            await asyncio.sleep(backoff(failures))
            failures += 1
