"""A pool that runs an agent of the OpenAI Agents SDK, with a tool that needs a person's approval.

Install this repository's python/ and openai-agents, set OPENAI_API_KEY, and run: python openai_agent.py
"""

import base64
import json
from collections.abc import AsyncIterator
from typing import Any

from agents import Agent, Runner, RunResultStreaming, TResponseInputItem, function_tool

import agentfold

# Example prices, in US dollars for a million tokens. Put in your model's.
INPUT_PRICE, CACHED_PRICE, OUTPUT_PRICE = 2.0, 0.5, 8.0


@function_tool
def weather(city: str) -> str:
    """Return the weather in a city."""
    return f"Sunny in {city}"


@function_tool(needs_approval=True)
def book(city: str) -> str:
    """Book a trip to a city."""
    return f"Booked {city}"


agent = Agent(name="Travel agent", model="gpt-4.1", tools=[weather, book])


async def handle(turn: agentfold.Turn) -> None:
    calls: dict[str, agentfold.Tool] = {}
    result = Runner.run_streamed(agent, [item async for item in input_items(turn)])
    while True:
        await publish(turn, result, calls)
        if not result.interruptions:
            return
        state = result.to_state()
        for request in result.interruptions:
            call = calls[request.call_id or ""]
            if (await call.approve()).allowed:
                state.approve(request)
            else:
                state.reject(request)
                await calls.pop(call.id).fail("The call was denied.")
        result = Runner.run_streamed(agent, state)


async def publish(turn: agentfold.Turn, result: RunResultStreaming, calls: dict[str, agentfold.Tool]) -> None:
    """Publish a run's events. `calls` holds the tool calls that have not ended."""
    try:
        async for event in result.stream_events():
            if event.type == "raw_response_event":
                await publish_model_event(turn, event.data, calls)
            elif event.type == "run_item_stream_event" and event.item.type == "tool_call_output_item":
                output: Any = event.item.raw_item
                if call := calls.pop(output["call_id"], None):
                    await call.result(output["output"])
    except BaseException:
        result.cancel()  # the run has tasks of its own
        raise


async def publish_model_event(turn: agentfold.Turn, event: Any, calls: dict[str, agentfold.Tool]) -> None:
    match event.type:
        case "response.output_text.delta":
            await turn.text(event.delta)
        case "response.reasoning_summary_text.delta":
            await turn.reason(event.delta)
        case "response.output_item.done" if event.item.type == "function_call":
            call = event.item
            calls[call.call_id] = await turn.start_tool(call.name, json.loads(call.arguments or "{}"), id=call.call_id)
        case "response.completed" if usage := event.response.usage:
            cached = usage.input_tokens_details.cached_tokens
            uncached = usage.input_tokens - cached
            await turn.add_usage(
                input_tokens=uncached,
                cache_read_tokens=cached,
                output_tokens=usage.output_tokens,
                reasoning_tokens=usage.output_tokens_details.reasoning_tokens,
                cost_usd=(uncached * INPUT_PRICE + cached * CACHED_PRICE + usage.output_tokens * OUTPUT_PRICE) / 1e6,
            )


async def input_items(turn: agentfold.Turn) -> AsyncIterator[TResponseInputItem]:
    for message in await turn.history():
        if message["role"] == "tool":
            output = message.get("output")
            text = output if isinstance(output, str) else json.dumps(output)
            yield {"type": "function_call_output", "call_id": message["toolCallId"], "output": text}
        elif "text" in message:
            yield {"role": "assistant" if message["role"] == "assistant" else "user", "content": message["text"]}
        for file in message.get("attachments", []) if message["role"] == "user" else []:
            yield {"role": "user", "content": [await input_file(turn, file)]}
        for call in message.get("toolCalls", []):
            arguments = json.dumps(call.get("input", {}))
            yield {"type": "function_call", "call_id": call["id"], "name": call["name"], "arguments": arguments}


async def input_file(turn: agentfold.Turn, file: agentfold.Attachment) -> Any:
    kind = file.get("mediaType", "")
    url = file.get("url") or f"data:{kind};base64,{base64.b64encode(await turn.file(file['fileId'])).decode()}"
    if kind.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file"} | (
        {"file_url": url} if "url" in file else {"file_data": url, "filename": file.get("name", "file")}
    )


if __name__ == "__main__":
    agentfold.run(handle)
