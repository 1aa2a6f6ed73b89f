"""An MCP server on the Python SDK that keeps sessions and logs its errors, as the SDK does by default.

Usage: python sessionserver.py 1|2 json|sse|lingering

A lingering server ends each response a moment after its last byte, so the client always acts first.
"""

import sys

import anyio
from serving import new_server, serve

major, response_format = sys.argv[1:]
if major == "2":
    from mcp.server.mcpserver import Context
else:
    from mcp.server.fastmcp import Context

server, app = new_server(major, {"json_response": response_format == "json"}, log_level="WARNING")
running = 0


@server.tool()
async def echo(context: Context) -> str:
    print("ran echo", flush=True)
    await context.report_progress(1)  # On 2026-07-28 only a notification makes the response a stream.
    return "done"


@server.tool()
async def slow(context: Context) -> str:
    global running
    running += 1
    print("running", running, flush=True)
    try:
        await context.report_progress(1)
        await anyio.sleep(30)
    finally:
        running -= 1
    return "done"


async def lingering_app(scope, receive, send):
    async def send_end_late(message):
        if message["type"] == "http.response.body" and not message.get("more_body"):
            await send({**message, "more_body": True})
            await anyio.sleep(0.1)
            message = {"type": "http.response.body"}
        await send(message)

    await app(scope, receive, send_end_late)


serve(lingering_app if response_format == "lingering" else app, "warning")
