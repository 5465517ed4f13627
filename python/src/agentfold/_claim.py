"""A replica's hold on one turn."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Coroutine
from typing import Any, TypeVar
from urllib.parse import quote

from ._gateway import Gateway, GatewayError, session_path
from ._outbox import Outbox, Sender

Item = dict[str, Any]  # of a session's inbox
T = TypeVar("T")

# A turn that ends sooner than this never opens the inbox.
_LISTEN_DELAY = 0.05


class Claim:
    """The lease, the events and what people say meanwhile, under an epoch of their own."""

    def __init__(self, gateway: Gateway, sender: Sender, item: Item, name: str) -> None:
        self.item = item
        self.canceled = False  # by a person
        self.asks: dict[str, asyncio.Future[Item]] = {}  # by action id
        self._gateway = gateway
        self._session_id: str = item["sessionId"]
        self._epoch = "e" + secrets.token_hex(8)
        self._identity = {"epoch": self._epoch, "runtimeId": f"{name}-{self._epoch}" if name else self._epoch}
        self._names = itertools.count(1)
        self._work: set[asyncio.Task[Any]] = set()  # the handler, and the subagents that may outlive it
        self._upkeep: list[asyncio.Task[None]] = []
        self.outbox = Outbox(sender, self._session_id, self._identity, self._stop)

    async def win(self, lease: float, max_attempts: int) -> bool:
        """Report whether the claim has won. From then until it is released, it renews its lease and reads the inbox."""
        ttl = round(lease * 1000)
        body = {"claimId": self._epoch, **self._identity, "leaseMs": ttl, "maxAttempts": max_attempts, "item": self.item}
        while True:
            sent = time.monotonic()
            try:
                start = await self._gateway.persist(session_path(self._session_id, "claims"), body, 10)
            except GatewayError as error:
                if error.status == 409:
                    return False
                raise
            if time.monotonic() - sent < lease:  # an older verdict may be void, and a repeat renews the lease
                self._upkeep = [asyncio.create_task(self._renew(ttl)), asyncio.create_task(self._listen(start))]
                return True

    async def _renew(self, ttl: int) -> None:
        while True:
            await asyncio.sleep(ttl / 3000)
            if self.outbox.empty:  # events that wait renew the lease when they arrive
                self.outbox.add({"type": "lease.renewed", "payload": {"ttlMs": ttl}})

    async def _listen(self, start: dict[str, int]) -> None:
        await asyncio.sleep(_LISTEN_DELAY)
        try:
            await self._gateway.follow(
                session_path(self._session_id, "inbox", {**start, "live": 1, "epoch": self._epoch}), self._hear
            )
        except GatewayError as error:
            self.outbox.fail(error)

    def _hear(self, item: Item) -> None:
        if item["kind"] == "answer" and (ask := self.asks.get(item["actionId"])) and not ask.done():
            ask.set_result(item)
        ours = item["turnId"] == self.item["turnId"] if "turnId" in item else item.get("background")
        if item["kind"] == "cancel" and ours and not self.canceled:
            self.canceled = True
            for task in self._work:
                task.cancel()

    def name(self) -> str:
        """Return an id that no other runtime makes."""
        return f"{self._epoch}-{next(self._names)}"

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that a cancel, fencing and giving up all cancel, and that `finish` waits for."""
        task = asyncio.create_task(work)
        self._work.add(task)
        task.add_done_callback(self._work.discard)
        return task

    async def history(self) -> Any:
        query = {"epoch": self._epoch, "threadId": self.item.get("threadId")}
        return (await self._gateway.persist(session_path(self._session_id, "history", query), None, 60))["messages"]

    async def file(self, file_id: str) -> Any:
        return await self._gateway.persist(session_path(self._session_id, "files/" + quote(file_id, safe="")), None, 300, bytes)

    async def finish(self) -> None:
        """Wait until all work has ended."""
        while self._work:
            await asyncio.wait(self._work)

    async def release(self) -> None:
        """Give up the lease, and wait until everything is stored. A turn that still runs is interrupted."""
        if self._upkeep and not self.outbox.failure and not self.outbox.closed:
            self.outbox.add({"type": "lease.released"})
        self._stop()
        await self.outbox.flush()

    def _stop(self) -> None:
        if not self.outbox.closed:
            self.outbox.closed = True
            for task in (*self._upkeep, *self._work):
                task.cancel()
