"""The runtime of the scenarios. runtime_test.go says what each prompt does."""

import asyncio
import sys

import agentfold


async def hang(agent: agentfold.Agent, turn: agentfold.Turn) -> None:
    await agent.text("working")
    try:
        await asyncio.Event().wait()
    finally:
        print("stopped", turn.session_id, flush=True)


async def conclude(tool: agentfold.Tool, answer: agentfold.Answer) -> None:
    await (tool.result("done") if answer.allowed else tool.fail("denied"))


async def handle(turn: agentfold.Turn) -> None:
    print("ran", turn.session_id, turn.prompt, flush=True)
    if turn.resumed and turn.resumed.tool:
        return await conclude(turn.resumed.tool, turn.resumed)
    match turn.prompt:
        case "all":
            await turn.reason("hm")
            await turn.text("a😀")
            await (await turn.start_tool("big", {"n": 1})).result("x" * (2 << 20))
            async with turn.subagent("helper") as agent:
                await agent.text("inner")
            await turn.show("card", 1, id="c")
            await turn.show("card", 2, id="c")
            await turn.text(turn.payload["metadata"]["tag"])
            await turn.add_usage(input_tokens=3, cost_usd=0.5)
        case "history":
            said = [f"{m['role']}:{m.get('text') or len(m.get('output', '')) or ''}" for m in await turn.history()]
            await turn.text(" ".join(said))
        case "files":
            await turn.text((await turn.file(turn.attachments[0]["fileId"])).decode())
            await turn.attach({"url": "data:text/plain,out"})
        case "approve":
            tool = await turn.start_tool("rm", {})
            await conclude(tool, await tool.approve("Sure?"))
        case "durable":
            await turn.suspend_for_approval(await turn.start_tool("rm", {}), "Sure?")
        case "count":
            for n in range(100):
                await turn.text(f"{n} ")
                await asyncio.sleep(0.005)
            await turn.text((await turn.ask("More?")).value)
        case "hang":
            await (turn.text("again") if turn.attempt > 1 else hang(turn, turn))
        case "background":
            turn.background("helper", lambda agent: hang(agent, turn))
        case "fail":
            raise RuntimeError("broken")
        case _:
            await turn.text(turn.prompt)


agentfold.run(handle, prefix=sys.argv[1], drain=3)
