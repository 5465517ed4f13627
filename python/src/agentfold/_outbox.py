"""Ordered, packed and repeated publishing."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from ._gateway import Gateway, GatewayError, backoff, encode, is_passing, refusal

Event = dict[str, Any]

_BUFFER_BYTES = 1 << 20
_REQUEST_BYTES = 1 << 19  # well under the 1 MiB that proxies allow
_DELTA_SIZE = 1 << 15
_MAX_EVENT_BYTES = 64 << 20
_MAX_BATCHES = 1000
_MAX_REQUESTS = 4


class Outbox:
    """Holds one claim's events, in order, until the gateway has stored them."""

    def __init__(self, sender: "Sender", session_id: str, identity: Event, on_failure: Callable[[], None]) -> None:
        self.session_id = session_id
        self.failure: Exception | None = None  # why nothing more is sent
        self.closed = False  # nothing more can be added
        self._sender = sender
        self._identity = identity
        self._on_failure = on_failure
        self._lines: list[str] = []
        # The last event, while it is a delta that can grow: whose it is, the event without its payload, and its text.
        self._owner: Event | None = None
        self._delta: Event = {}
        self._text = ""
        self._size = self._stamped = self._stored = self._failures = 0
        self._sending = False
        self._refusal: Exception | None = None  # of a single event, until flush has reported it
        self._changed = asyncio.Event()

    @property
    def empty(self) -> bool:
        return self._stored == self._stamped

    def add(self, event: Event) -> None:
        self._check_open()
        line = encode(self._stamp(event))
        if len(line) > _MAX_EVENT_BYTES:
            raise ValueError("the event is larger than the limit of 64 MiB")
        self._seal()
        self._lines.append(line)
        self._stamped += 1
        self._grow(len(line))

    def add_delta(self, owner: Event, text: str) -> None:
        """Add text to the last event if that is an unsent delta of the same owner, and else add a delta."""
        self._check_open()
        if self._owner is not owner or len(self._text) >= _DELTA_SIZE:
            self._seal()
            self._owner, self._delta = owner, self._stamp(owner)
            self._stamped += 1
        self._text += text
        self._grow(len(text))

    async def room(self) -> None:
        """Wait until the buffer has room."""
        while self._size >= _BUFFER_BYTES:
            await self._change()

    async def flush(self) -> None:
        """Wait until all that was added before the call is stored."""
        self._seal()
        through = self._stamped
        while self._stored < through:
            await self._change()
        error, self._refusal = self._refusal or self.failure, None
        if error:
            raise error

    def take(self, room: int, alone: bool) -> list[str]:
        """Return the events for a request: as many as fit, and at least one if it is to go alone."""
        self._seal()
        count = 0
        while count < len(self._lines) and (room := room - len(self._lines[count]) - 1) >= 0:
            count += 1
        lines = self._lines[: count or int(alone)]
        self._sending = bool(lines)
        return lines

    def settle(self, count: int, error: Exception | None) -> None:
        """Take the outcome of sending the first events."""
        if isinstance(error, GatewayError) and error.code in ("invalid_events", "forbidden_events"):
            self._refusal = self._refusal or error  # the others are stored
        elif error and is_passing(error):
            asyncio.get_running_loop().call_later(backoff(self._failures), self._sender.wake, self)
            self._failures += 1
            return
        elif error:
            self.fail(error)
            return
        self._size -= sum(map(len, self._lines[:count]))
        del self._lines[:count]
        self._stored += count
        self._failures, self._sending = 0, False
        if not self.empty:
            self._sender.wake(self)
        self._changed.set()

    def fail(self, error: Exception) -> None:
        """Stop sending for good."""
        if not self.failure:
            self.failure = error
            self._changed.set()
            self._on_failure()

    def _check_open(self) -> None:
        if self.failure or self.closed:
            raise self.failure or RuntimeError("the runtime has given up the turn")

    def _stamp(self, event: Event) -> Event:
        sequence = self._stamped + 1
        event_id = f"{self._identity['epoch']}#{sequence}"
        return {"timestamp": time.time_ns() // 1_000_000, **event, **self._identity, "eventId": event_id, "sequence": sequence}

    def _seal(self) -> None:
        if self._owner is not None:
            self._delta["payload"] = {"delta": self._text}
            line = encode(self._delta)
            self._lines.append(line)
            self._size += len(line) - len(self._text)
            self._owner, self._text = None, ""

    def _grow(self, size: int) -> None:
        self._size += size
        if not self._sending:
            self._sender.wake(self)

    async def _change(self) -> None:
        if self.failure:
            raise self.failure
        self._changed.clear()
        await self._changed.wait()


class Sender:
    """Packs the events of all sessions into few requests. A session is in at most one at a time, which keeps its order."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._ready: dict[Outbox, None] = {}  # a set in order
        self._woken = asyncio.Event()

    def wake(self, outbox: Outbox) -> None:
        self._ready[outbox] = None
        self._woken.set()

    async def run(self) -> None:
        slots = asyncio.Semaphore(_MAX_REQUESTS)
        async with asyncio.TaskGroup() as requests:
            while await self._woken.wait() and await slots.acquire():
                batches, room = self._pack()
                requests.create_task(self._send(batches)).add_done_callback(lambda _: slots.release())
                if not self._ready:
                    self._woken.clear()
                    if room > _REQUEST_BYTES / 2:
                        # Each batch becomes a message in the log. The more sessions are busy, the longer their deltas gather.
                        await asyncio.sleep(min(60, 5 + len(batches) / 2) / 1000)

    def _pack(self) -> tuple[list[tuple[Outbox, int, str]], int]:
        batches: list[tuple[Outbox, int, str]] = []
        room = _REQUEST_BYTES
        for outbox in list(self._ready)[:_MAX_BATCHES]:
            if not outbox.failure:
                if not (lines := outbox.take(room, alone=not batches)):
                    break
                text = f'{{"sessionId":{encode(outbox.session_id)},"events":[{",".join(lines)}]}}'
                batches.append((outbox, len(lines), text))
                room -= len(text)
            del self._ready[outbox]
        return batches, room

    async def _send(self, batches: list[tuple[Outbox, int, str]]) -> None:
        if not batches:
            return
        body = f'{{"batches":[{",".join(text for _, _, text in batches)}]}}'
        errors: list[Exception | None]
        try:
            # A request that hangs is repeated well within the default lease. A large one gets a second for each 64 KiB.
            results = (await self._gateway.attempt("v1/events", body, 5 + len(body) / 65536))["results"]
            errors = [
                None if results[i]["status"] == 200 else refusal(results[i]["status"], results[i]) for i in range(len(batches))
            ]
        except Exception as error:
            errors = [error] * len(batches)
        for (outbox, count, _), outcome in zip(batches, errors, strict=True):
            outbox.settle(count, outcome)
