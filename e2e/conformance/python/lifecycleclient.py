"""The client of lifecycle_test.go on the Python SDK. That file describes the commands that it executes.

Usage: python lifecycleclient.py 1|2
"""

import asyncio
import sys
from contextlib import asynccontextmanager
from datetime import timedelta

import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, ElicitResult
from pydantic import ValidationError
from serving import serve
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

major = sys.argv[1]
if major == "2":
    from httpx2 import AsyncClient
    from mcp.client.extension import ClientExtension, ResultClaim
    from tasksextension import CANCEL_TASK, GET_TASK, IDENTIFIER, CreateTaskResult, TaskParams

    class Tasks(ClientExtension):
        identifier = IDENTIFIER

        def claims(self):
            async def return_task_id(task, _context):
                return CallToolResult(content=[{"type": "text", "text": task.task_id}])

            return [ResultClaim(result_type="task", model=CreateTaskResult, resolve=return_task_id)]
else:
    from httpx import AsyncClient


def to_outcome(result):
    fields = result.model_dump(by_alias=True)
    return {"isError": fields["isError"], "text": fields["content"][0]["text"]}


class Session:
    """Each public method executes the command of that name."""

    def __init__(self, client):
        self.client = client

    async def call(self, command):
        async def print_progress(*_):
            print(command["caller"], "progress", flush=True)

        seconds = command["timeoutMs"] / 1000
        timeout = seconds if major == "2" else timedelta(seconds=seconds)
        return to_outcome(await self.client.call_tool(command["tool"], {"job": command["job"]}, timeout, print_progress))

    async def run_task(self, command):
        task = {"taskId": (await self.create_task(command))["text"]}
        while (status := (await self.get_task_status(task))["text"]) == "working":
            await asyncio.sleep(0.05)
        return await self.get_task_result(task) if status == "completed" else {"thrown": True, "text": status}


class Session1(Session):
    async def create_task(self, command):
        result = await self.client.experimental.call_tool_as_task(command["tool"], {"job": command["job"]})
        return {"text": result.task.taskId}

    async def get_task_status(self, command):
        return {"text": (await self.client.experimental.get_task(command["taskId"])).status}

    async def get_task_result(self, command):
        return to_outcome(await self.client.experimental.get_task_result(command["taskId"], CallToolResult))

    async def cancel_task(self, command):
        await self.client.experimental.cancel_task(command["taskId"])
        return {}


class Session2(Session):
    create_task = Session.call  # The extension's claim returns the task's id as the result.

    async def get_task_status(self, command):
        return {"text": (await self.client.request(GET_TASK, TaskParams(task_id=command["taskId"]))).status}

    async def get_task_result(self, command):
        task = await self.client.request(GET_TASK, TaskParams(task_id=command["taskId"]))
        return to_outcome(CallToolResult.model_validate(task.result))

    async def cancel_task(self, command):
        await self.client.request(CANCEL_TASK, TaskParams(task_id=command["taskId"]))
        return {}


async def accept_elicitation(*_):
    return ElicitResult(action="accept", content={})


@asynccontextmanager
async def open_session(command):
    # The URL is cleartext, and loading the certificate store for each session is slow.
    http_client = AsyncClient(headers={"X-Api-Key": command["caller"]}, timeout=None, verify=False)
    transport = streamable_http_client(command["url"], http_client=http_client)
    if major == "2":
        mode = "auto" if command["revision"] == "2026-07-28" else "legacy"
        async with mcp.Client(transport, mode=mode, elicitation_callback=accept_elicitation, extensions=[Tasks()]) as client:
            yield Session2(client)
    else:
        async with transport as (read, write, _), mcp.ClientSession(read, write) as client:
            await client.initialize()
            yield Session1(client)


sessions, session_tasks = {}, {}


async def connect(command):
    """The SDK's cancel scopes belong to the task that enters them, so each session has a task of its own."""

    async def keep_session_open():
        async with open_session(command) as sessions[command["caller"]]:
            connected.set_result(None)
            await asyncio.Future()

    connected = asyncio.Future()
    task = session_tasks[command["caller"]] = asyncio.create_task(keep_session_open())
    done, _ = await asyncio.wait([connected, task], return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()
    return {}


async def close(command):
    session_tasks[command["caller"]].cancel()
    return {}


async def execute_command(request):
    command = await request.json()
    operation = command["operation"]
    execute = {"connect": connect, "close": close}.get(operation) or getattr(sessions[command["caller"]], operation)
    try:
        return JSONResponse(await execute(command))
    except mcp.MCPError if major == "2" else mcp.McpError as e:
        return JSONResponse({"thrown": True, "code": e.error.code, "text": e.error.message, "data": e.error.data})
    except ValidationError as e:  # The 1.x server responds to tasks/result for a cancelled task with an empty result.
        return JSONResponse({"thrown": True, "text": str(e)})


serve(Starlette(routes=[Route("/", execute_command, methods=["POST"])]), "warning")
