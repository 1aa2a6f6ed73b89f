"""An openai-agents agent with the scripted model, and with its tools from an MCP server.

Usage: python agent_openai.py URL
"""

import asyncio
import sys

from agents import Agent, Runner
from agents.mcp import MCPServerStreamableHttp
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from scripted import CALLS, should_call_again


def respond(call):
    results = [item["output"] for item in call.input if item.get("type") == "function_call_output"]
    if should_call_again(results):
        return [function_call("echo", {}, call_id=f"call{len(results)}")]
    return [assistant_message("Finished.")]


async def main(url):
    model = ScriptedModel([ModelStep.respond(respond) for _ in range(CALLS + 1)])
    # The default of five seconds is too short for a busy machine.
    async with MCPServerStreamableHttp({"url": url}, client_session_timeout_seconds=60) as server:
        await Runner.run(Agent(name="agent", model=model, mcp_servers=[server]), "Go.")


asyncio.run(main(*sys.argv[1:]))
