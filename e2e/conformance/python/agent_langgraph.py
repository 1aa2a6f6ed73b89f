"""A LangGraph agent with the scripted model, and with its tools from an MCP server.

Usage: python agent_langgraph.py URL
"""

import asyncio
import sys

from langchain_core.messages import AIMessage, ToolMessage
from langchain_mcp_adapters.client import MultiServerMCPClient
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from scripted import should_call_again


def model(state):
    results = [message.content for message in state["messages"] if isinstance(message, ToolMessage)]
    calls = [{"name": "echo", "args": {}, "id": f"call{len(results)}"}] if should_call_again(results) else []
    return {"messages": [AIMessage("", tool_calls=calls)]}


async def main(url):
    tools = await MultiServerMCPClient({"server": {"transport": "streamable_http", "url": url}}).get_tools()
    graph = StateGraph(MessagesState)
    graph.add_node("model", model)
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    await graph.compile().ainvoke({"messages": ["Go."]})


asyncio.run(main(*sys.argv[1:]))
