"""Writes as many tokens as the prompt says, 50 a second. Each is the time at which it was due, in Unix milliseconds."""

import asyncio
import time

import agentfold


async def handle(turn: agentfold.Turn) -> None:
    start = time.time_ns() // 1_000_000
    for due in range(start, start + 20 * int(turn.prompt), 20):
        await asyncio.sleep(due / 1000 - time.time())
        await turn.text(f"{due};")


agentfold.run(handle, concurrency=200)
