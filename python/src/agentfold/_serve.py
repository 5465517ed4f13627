"""One replica of a pool."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypedDict, Unpack

import aiohttp

from ._agent import present
from ._claim import Claim
from ._gateway import Gateway, GatewayError, Token, log
from ._outbox import Sender
from ._turn import Turn

Handler = Callable[[Turn], Awaitable[object]]

# How long after the drain the gateway gets to store that turns were given up.
_FAREWELL = 1.0


class Options(TypedDict, total=False):
    """The keyword arguments of `serve` and `run`."""

    url: str
    """The default is AGENTFOLD_GATEWAY_URL, or else http://127.0.0.1:8080."""
    token: Token
    """A token, or a function that is asked before each request. The default is AGENTFOLD_TOKEN."""
    prefix: str
    """With neither this nor `sessions`, the pool serves all of the token's sessions."""
    sessions: Sequence[str]
    concurrency: int
    """How many turns this replica runs at once. The default is 16."""
    max_attempts: int
    """Above 1, a turn runs again if its replica dies or gives it up. Its tools may then run twice."""
    lease: float
    """How many seconds after its last event a replica is declared lost. The default is 15."""
    drain: float
    """How many seconds running turns get to finish once the replica is stopped. The default is 25."""
    name: str
    """Starts the id of each turn's runtime."""


def run(handler: Handler, **options: Unpack[Options]) -> None:
    """Run `serve` as the whole program, until SIGTERM or SIGINT. A second signal ends the drain."""

    async def main() -> None:
        serving = asyncio.create_task(serve(handler, **options))
        for number in (signal.SIGTERM, signal.SIGINT):
            with suppress(NotImplementedError):  # on Windows, where asyncio.run cancels this task on Ctrl-C
                asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        with suppress(asyncio.CancelledError):
            await serving

    asyncio.run(main())


async def serve(handler: Handler, **options: Unpack[Options]) -> None:
    """Run one replica of a pool: call `handler` for each turn that it wins, until this task is cancelled.

    Start any number of replicas. A prompt runs on one of them, and a session's turns run one at a time, in order. Returning
    from the handler completes the turn and raising fails it, unless a person has cancelled it or the handler has suspended it.

    When cancelled, it takes no more work and lets the running turns finish first. It raises GatewayError if the gateway
    refuses it, and ConnectionError if none has ever answered.
    """
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"serve has no option {min(unknown)!r}")
    url = options.get("url") or os.environ.get("AGENTFOLD_GATEWAY_URL") or "http://127.0.0.1:8080"
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:  # each running turn has a stream
        gateway = Gateway(http, url, options.get("token", os.environ.get("AGENTFOLD_TOKEN")))
        await _Replica(gateway, handler, options).run()


class _Replica:
    def __init__(self, gateway: Gateway, handler: Handler, options: Options) -> None:
        concurrency, sessions = options.get("concurrency", 16), options.get("sessions")
        self._max_attempts = options.get("max_attempts", 1)
        self._lease, self._drain = options.get("lease", 15.0), options.get("drain", 25.0)
        if min(concurrency, self._max_attempts) < 1 or self._lease < 0.1 or self._drain < 0:
            raise ValueError("concurrency and max_attempts must be at least 1, lease at least 0.1, and drain at least 0")
        if isinstance(sessions, str):
            raise TypeError("sessions must be a list of ids, not one id")
        self._scope = present(prefix=options.get("prefix"), sessions=None if sessions is None else list(sessions))
        self._name = options.get("name", "")
        self._gateway, self._sender, self._handler = gateway, Sender(gateway), handler
        self._slots = asyncio.Semaphore(concurrency)
        self._running: dict[Claim, asyncio.Task[None]] = {}
        self._claiming: set[str] = set()  # the sessions whose claim has no verdict yet, and whose work may be offered again
        self._refusal: GatewayError | None = None  # one that every later claim would get too

    async def run(self) -> None:
        await self._gateway.greet()
        sending = asyncio.create_task(self._sender.run())
        try:
            await self._take()
        finally:
            try:
                if self._running:
                    await asyncio.wait(self._running.values(), timeout=self._drain)
            finally:
                await self._give_up(sending)

    async def _take(self) -> None:
        while await self._slots.acquire():
            if self._refusal:
                raise self._refusal
            item = (await self._gateway.persist("v1/work", self._scope, 35)).get("item")
            if item is None or item["sessionId"] in self._claiming:
                self._slots.release()
                continue
            self._claiming.add(item["sessionId"])
            claim = Claim(self._gateway, self._sender, item, self._name)
            self._running[claim] = asyncio.create_task(self._run(claim))

    async def _run(self, claim: Claim) -> None:
        session_id = claim.item["sessionId"]
        try:
            if await self._win(claim):
                await Turn(claim)._run(self._handler)
                await claim.finish()
                await claim.release()
        except GatewayError as error:
            log.error("session %r: %s", session_id, error)
        finally:
            del self._running[claim]
            self._slots.release()

    async def _win(self, claim: Claim) -> bool:
        try:
            return await claim.win(self._lease, self._max_attempts)
        except GatewayError as error:
            self._refusal = error
            return False
        finally:
            self._claiming.discard(claim.item["sessionId"])

    async def _give_up(self, sending: asyncio.Task[None]) -> None:
        running = dict(self._running)
        for task in running.values():
            task.cancel()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL):
                    await asyncio.gather(*(claim.release() for claim in running), return_exceptions=True)
            for claim in running:
                if not claim.outbox.empty:
                    log.error("session %r: stopped before the gateway had stored its last events", claim.item["sessionId"])
        finally:
            sending.cancel()
            await asyncio.wait([sending])
