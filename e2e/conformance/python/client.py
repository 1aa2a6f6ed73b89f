"""An MCP client on the Python SDK. For each line of input it calls that tool, and prints what its
caller would get as one line of JSON.

Usage: python client.py 1|2 URL
"""

import json
import sys
from contextlib import asynccontextmanager

import anyio
import mcp
from mcp.client.streamable_http import streamable_http_client

major, url = sys.argv[1:]


@asynccontextmanager
async def connect1(url):
    async with streamable_http_client(url) as (read, write, _), mcp.ClientSession(read, write) as session:
        await session.initialize()
        yield session


async def ignore(*_):
    pass


async def main():
    connect, error_type = (mcp.Client, mcp.MCPError) if major == "2" else (connect1, mcp.McpError)
    async with connect(url) as client:
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            try:
                response = await client.call_tool(line.strip(), {}, progress_callback=ignore)
                result = response.model_dump(by_alias=True)
                outcome = {"isError": result["isError"], "text": result["content"][0]["text"], "meta": result["_meta"]}
            except error_type as e:
                outcome = {"thrown": True, "code": e.error.code, "text": e.error.message, "data": e.error.data}
            print(json.dumps(outcome), flush=True)


anyio.run(main)
