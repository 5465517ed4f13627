"""One turn of the main agent, from its prompt to its outcome."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, Required, TypedDict

from ._agent import Agent, Answer, Attachment, Tool, answer_fields, approval, describe, present
from ._claim import Claim
from ._gateway import log


class ToolCall(TypedDict):
    id: str
    name: str
    input: NotRequired[Any]


class Message(TypedDict, total=False):
    """One message of a conversation. A message with the role "tool" follows for each call that has ended."""

    role: Required[str]
    id: str
    turnId: str
    text: str
    attachments: list[Attachment]
    toolCalls: list[ToolCall]
    toolCallId: str
    name: str
    output: Any
    isError: bool


@dataclass(frozen=True)
class Resumed(Answer):
    """The answer with which a suspended turn goes on."""

    request: dict[str, Any]
    tool: Tool | None
    """The call that an approval was about, which the handler now ends."""


class Turn(Agent):
    """What a handler is given. A person's cancel, fencing and the end of a drain all cancel the handler's task."""

    def __init__(self, claim: Claim) -> None:
        item = claim.item
        super().__init__(claim, present(turnId=item["turnId"], threadId=item.get("threadId")))
        self.id: str = item["turnId"]
        self.session_id: str = item["sessionId"]
        self.thread_id: str | None = item.get("threadId")
        self.prompt: str = item.get("text", "") if item["kind"] == "prompt" else ""
        self.payload: dict[str, Any] = item.get("payload", {})
        """The prompt's whole payload: text, by, attachments, metadata and whatever else its sender gave."""
        self.attachments: list[Attachment] = self.payload.get("attachments", [])
        self.attempt: int = item.get("attempt", 1)
        """1 unless the turn is being tried again."""
        self.resumed: Resumed | None = None
        """Set in place of the prompt if the turn was suspended."""
        self.stop_reason: str | None = None
        """Reported when the turn completes."""
        if item["kind"] == "answer":
            request, call = item.get("request", {}), item.get("toolCallId")
            tool = Tool(self, call, request.get("name", ""), request.get("input")) if call else None
            self.resumed = Resumed(*answer_fields(item), request, tool)

    async def history(self) -> list[Message]:
        """Return the conversation. Unless the turn resumes, that ends with its prompt."""
        messages: list[Message] = await self._claim.history()
        return messages

    async def add_usage(
        self,
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        reasoning_tokens: int = 0,
        cost_usd: float | None = None,
    ) -> None:
        """Report one model call's usage, and end its message. `input_tokens` excludes the two cache counts."""
        usage = {
            "inputTokens": input_tokens,
            "outputTokens": output_tokens,
            "cacheReadTokens": cache_read_tokens,
            "cacheWriteTokens": cache_write_tokens,
            "reasoningTokens": reasoning_tokens,
        }
        self._close_message()
        await self.emit("model.completed", present(continues=True, usage=usage, costUsd=cost_usd))

    async def suspend(self, payload: Mapping[str, Any], *, tool_call_id: str | None = None) -> None:
        """End this run of the handler with a durable request, which holds no replica while it waits.

        The answer calls the handler again, on any replica, with `resumed`.
        """
        self._close_message()
        self._add("action.required", {**payload, "durable": True}, actionId=self._claim.name(), toolCallId=tool_call_id)
        self._end("turn.suspended", None)

    async def suspend_for_approval(self, tool: Tool, prompt: str | None = None) -> None:
        """`suspend` with a request to allow or deny a call."""
        await self.suspend(approval(tool, prompt), tool_call_id=tool.id)

    async def _run(self, handler: Callable[["Turn"], Awaitable[object]]) -> None:
        async def call() -> None:
            await handler(self)

        self._add("turn.started", None)
        task = self._claim.spawn(call())
        await asyncio.wait([task])
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if self._claim.canceled:
            self._end("turn.canceled", None)
        elif error is None:
            self._end("turn.completed", present(stopReason=self.stop_reason))
        elif not self._claim.outbox.closed:
            log.error("a turn of session %r failed", self.session_id, exc_info=error)
            self._end("turn.failed", {"message": describe(error)})
