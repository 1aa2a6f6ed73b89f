"""The server of lifecycle_test.go on the Python SDK 1.x, with the tasks of 2025-11-25.

Usage: python lifecycleserver1.py TOOL...
"""

import sys

from lifecycle import MemoryEventStore, close_stream, run_job, with_api_key
from mcp.server.lowlevel import Server
from mcp.server.lowlevel.server import request_ctx
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import Tool
from serving import serve
from starlette.applications import Starlette
from starlette.routing import Mount


async def list_tools():
    return [Tool(name=name, inputSchema={"type": "object"}) for name in sys.argv[1:]]


async def call_tool(_name, arguments):
    job, context = arguments["job"], request_ctx.get()
    if job["task"]:
        return await context.experimental.run_task(lambda _: run_job(job))
    if job["progress"]:
        await context.session.send_progress_notification(
            context.meta.progressToken, 1, related_request_id=context.request_id
        )
    if job["closeStream"]:
        await close_stream(context)
    return await run_job(job)


def new_server():
    server = Server("server")
    server.experimental.enable_tasks()
    server.list_tools()(list_tools)
    server.call_tool()(call_tool)
    return server


class ServerPerSession:
    """The sessions of one Server share a task group, and the SDK discards it when any of them ends."""

    def create_initialization_options(self):
        return new_server().create_initialization_options()

    async def run(self, *args, **options):
        await new_server().run(*args, **options)


manager = StreamableHTTPSessionManager(ServerPerSession(), event_store=MemoryEventStore(), retry_interval=100)
app = Starlette(routes=[Mount("", manager.handle_request)], lifespan=lambda _: manager.run())
serve(with_api_key(app), "warning")
