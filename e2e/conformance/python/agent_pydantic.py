"""A pydantic-ai agent with the scripted model, and with its tools from an MCP server.

Usage: python agent_pydantic.py [TOOL_ERROR_BEHAVIOR] URL
"""

import asyncio
import sys

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, RetryPromptPart, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from scripted import should_call_again

*behavior, url = sys.argv[1:]


def respond(messages, _):
    parts = [part for message in messages for part in message.parts]
    results = [part.content for part in parts if isinstance(part, (ToolReturnPart, RetryPromptPart))]
    return ModelResponse([ToolCallPart("echo", {}) if should_call_again(results) else TextPart("Finished.")])


options = {"tool_error_behavior": behavior[0]} if behavior else {}
# The default of five seconds is too short for a busy machine.
toolset = MCPToolset(url, init_timeout=60, **options)
asyncio.run(Agent(FunctionModel(respond), toolsets=[toolset]).run("Go."))
