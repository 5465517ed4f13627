"""What a turn and a subagent can both do."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypedDict

from ._claim import Claim
from ._gateway import log
from ._outbox import Event


class Attachment(TypedDict, total=False):
    """A file that is stored with the session, or one at a URL."""

    fileId: str
    url: str
    mediaType: str
    name: str
    size: int


@dataclass(frozen=True)
class Answer:
    """What a person said to a request."""

    decision: str
    value: Any
    text: str
    """A reason or a remark."""
    by: str

    @property
    def allowed(self) -> bool:
        return self.decision == "allow"


def answer_fields(item: Mapping[str, Any]) -> tuple[str, Any, str, str]:
    return item.get("decision", ""), item.get("value"), item.get("text", ""), item.get("by", "")


def present(**members: Any) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}


def describe(error: BaseException | str) -> str:
    return str(error) or type(error).__name__


class Agent:
    """Writes, reasons, calls tools and asks: a turn's main agent, or a subagent.

    A call queues its event, and waits only while the buffer is full. It raises if the agent has ended or was fenced.
    """

    summary: str | None = None
    """What a subagent reports when it completes."""

    def __init__(self, claim: Claim, scope: Event) -> None:
        self._claim = claim
        self._scope = scope
        self._message: Event | None = None  # what the deltas of the open message have in common
        self._shown: set[tuple[str, str | None]] = set()
        self._ended = False

    async def text(self, text: str) -> None:
        """Append to the agent's message."""
        await self._stream("model.delta", text)

    async def reason(self, text: str) -> None:
        """Append to the agent's reasoning."""
        await self._stream("reasoning.delta", text)

    async def end_message(self) -> None:
        """Make the message final. So do starting a tool or a subagent, asking, and changing between text and reasoning."""
        self._close_message()

    async def emit(self, type: str, payload: Any = None, **fields: Any) -> None:
        """Publish any event. `fields` are further members of it, such as `artifactId`."""
        self._add(type, payload, **fields)
        await self._claim.outbox.room()

    async def show(self, name: str, data: Any, *, id: str | None = None) -> None:
        """Put a part of the app's own among the messages. The same name and id again within the turn replace its data."""
        if id is None or (name, id) not in self._shown:
            self._close_message()
        self._shown.add((name, id))
        await self.emit("custom.updated", {**present(name=name, id=id), "data": data})

    async def attach(self, *attachments: Attachment) -> None:
        """Add files to the reply, as a message of their own. One with a data: URL is stored with the session."""
        self._close_message()
        await self.emit("model.completed", {"messageId": self._claim.name(), "continues": True, "attachments": attachments})

    async def file(self, file_id: str) -> bytes:
        """Return the content of an attachment that has a fileId."""
        content: bytes = await self._claim.file(file_id)
        return content

    async def start_tool(self, name: str, input: Any = None, *, id: str | None = None) -> "Tool":
        """Report a call. Give it the model's `id` for the call, if it has one."""
        tool = Tool(self, id or self._claim.name(), name, input)
        self._close_message()
        await self.emit("tool.started", present(name=name, input=input), toolCallId=tool.id)
        return tool

    async def ask(self, question: str, choices: Sequence[str] = ()) -> Answer:
        """Put a question to a person, and wait for the answer."""
        return await self.request(present(actionType="ask_user", prompt=question, options=list(choices) or None))

    async def request(self, payload: Mapping[str, Any], *, tool_call_id: str | None = None) -> Answer:
        """Publish an action with any payload, and wait for the answer. Cancelling the wait withdraws the action."""
        claim, action_id = self._claim, self._claim.name()
        if claim.canceled:  # a framework may have swallowed the task's cancellation, and nobody would answer
            raise asyncio.CancelledError
        about = {"actionId": action_id, "toolCallId": tool_call_id}
        self._close_message()
        self._add("action.required", dict(payload), **about)
        claim.asks[action_id] = asyncio.get_running_loop().create_future()
        try:
            answer = Answer(*answer_fields(await claim.asks[action_id]))
        except asyncio.CancelledError:
            if self._open:
                self._add("action.cancelled", None, **about)
            raise
        finally:
            del claim.asks[action_id]
        self._add("action.resolved", {"decision": answer.decision}, **about)
        return answer

    @asynccontextmanager
    async def subagent(
        self, description: str, *, role: str | None = None, prompt: str | None = None, tool_call_id: str | None = None
    ) -> AsyncIterator["Agent"]:
        """Report a subagent, which ends as the `async with` block does."""
        agent = self._start_subagent(present(description=description, role=role, prompt=prompt), tool_call_id)
        try:
            yield agent
        except BaseException as error:
            agent._end_subagent(error)
            raise
        agent._end_subagent(None)

    def background(
        self,
        description: str,
        work: Callable[["Agent"], Awaitable[object]],
        *,
        role: str | None = None,
        prompt: str | None = None,
        tool_call_id: str | None = None,
    ) -> None:
        """Run `work` as a subagent that may outlive its turn. The session's next prompt waits for it."""
        agent = self._start_subagent(present(description=description, role=role, prompt=prompt, background=True), tool_call_id)

        async def run() -> None:
            await work(agent)

        def done(task: asyncio.Task[None]) -> None:
            error = asyncio.CancelledError() if task.cancelled() else task.exception()
            if isinstance(error, Exception):
                log.error("a subagent of session %r failed", self._claim.item["sessionId"], exc_info=error)
            agent._end_subagent(error)

        self._claim.spawn(run()).add_done_callback(done)

    async def flush(self) -> None:
        """Wait until everything published so far is stored. It raises if the gateway has refused an event."""
        await self._claim.outbox.flush()

    @property
    def _open(self) -> bool:
        return not self._ended and not self._claim.outbox.closed

    def _start_subagent(self, payload: Event, tool_call_id: str | None) -> "Agent":
        self._check_not_ended()
        self._close_message()
        agent = Agent(self._claim, {**self._scope, "subagentId": self._claim.name()})
        agent._add("subagent.started", payload | present(parentSubagentId=self._scope.get("subagentId")), toolCallId=tool_call_id)
        return agent

    def _end_subagent(self, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            self._end("subagent.failed", {"message": describe(error), "summary": describe(error)})
        elif error:
            self._end("subagent.cancelled", None)
        elif self._open:
            self._close_message()
            self._end("subagent.completed", present(summary=self.summary))

    def _end(self, type: str, payload: Any) -> None:
        if self._open:
            self._add(type, payload)
        self._ended = True

    def _check_not_ended(self) -> None:
        if self._ended:
            raise RuntimeError("the turn or subagent has ended")

    def _add(self, type: str, payload: Any, **fields: Any) -> None:
        self._check_not_ended()
        self._claim.outbox.add(self._scope | present(**fields, type=type, payload=payload))

    def _close_message(self) -> None:
        message, self._message = self._message, None
        if message and message["type"] == "model.delta":
            self._add("model.completed", {"continues": True})
        elif message:
            self._add("reasoning.completed", None)

    async def _stream(self, type: str, text: str) -> None:
        self._check_not_ended()
        if not isinstance(text, str):
            raise TypeError(f"the text must be a str, not {text.__class__.__name__}")
        if not text:
            return
        if self._message is None or self._message["type"] != type:
            self._close_message()
            self._message = {**self._scope, "type": type}
        self._claim.outbox.add_delta(self._message, text)
        await self._claim.outbox.room()


@dataclass(frozen=True)
class Tool:
    """One call of a tool."""

    agent: Agent
    id: str
    name: str
    input: Any

    async def progress(self, message: str) -> None:
        await self.agent.emit("tool.progress", {"message": message}, toolCallId=self.id)

    async def result(self, output: Any, attachments: Sequence[Attachment] = ()) -> None:
        """End the call. The output is any value that encodes as JSON, of up to 64 MiB."""
        await self.agent.emit(
            "tool.result", {"output": output} | present(attachments=list(attachments) or None), toolCallId=self.id
        )

    async def fail(self, error: BaseException | str) -> None:
        await self.agent.emit("tool.failed", {"error": describe(error)}, toolCallId=self.id)

    async def approve(self, prompt: str | None = None) -> Answer:
        """Ask a person to allow or deny the call, and wait. The call is left for the handler to end."""
        return await self.agent.request(approval(self, prompt), tool_call_id=self.id)


def approval(tool: Tool, prompt: str | None) -> dict[str, Any]:
    return present(actionType="tool_confirmation", name=tool.name, input=tool.input, prompt=prompt)
