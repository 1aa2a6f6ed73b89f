"""The server of lifecycle_test.go on the Python SDK 2.x, with the 2026 tasks extension on the SDK's extension hooks.

Usage: python lifecycleserver2.py TOOL...
"""

import asyncio
import sys
from datetime import UTC, datetime
from uuid import uuid4

from lifecycle import MemoryEventStore, close_stream, run_job, with_api_key
from mcp.server.extension import Extension
from mcp.server.mcpserver import Context
from mcp.types import INTERNAL_ERROR, CallToolResult, ElicitRequest, InputRequiredResult, Result
from serving import new_server, serve
from tasksextension import CANCEL_TASK, GET_TASK, IDENTIFIER, CreateTaskResult, GetTaskResult


class Tasks(Extension):
    identifier = IDENTIFIER

    def __init__(self):
        self.tasks = {}

    def methods(self):
        return [GET_TASK.server_binding(self.get_task), CANCEL_TASK.server_binding(self.cancel_task)]

    async def intercept_tool_call(self, params, context, call_next):
        job = params.arguments["job"]
        if not job["task"]:
            return await call_next(context)
        now = datetime.now(UTC).isoformat()
        fields = {"task_id": str(uuid4()), "created_at": now, "last_updated_at": now, "ttl_ms": 60000}
        self.tasks[fields["task_id"]] = fields, asyncio.create_task(run_job(job))
        return CreateTaskResult(result_type="task", status="working", **fields)

    async def get_task(self, _context, params):
        fields, task = self.tasks[params.task_id]
        if not task.done():
            return GetTaskResult(status="working", **fields)
        if task.cancelled():
            return GetTaskResult(status="cancelled", **fields)
        if error := task.exception():
            return GetTaskResult(status="failed", error={"code": INTERNAL_ERROR, "message": str(error)}, **fields)
        return GetTaskResult(status="completed", result=task.result().model_dump(by_alias=True, exclude_none=True), **fields)

    async def cancel_task(self, _context, params):
        self.tasks[params.task_id][1].cancel()
        return Result()


async def call_tool(job: dict, context: Context) -> CallToolResult | InputRequiredResult:
    if job["ask"] and not context.input_responses:
        print(job["caller"], "asked", flush=True)
        question = {"message": "Continue?", "requestedSchema": {"type": "object", "properties": {}}}
        return InputRequiredResult(input_requests={"confirm": ElicitRequest(params=question)})
    if job["progress"]:
        await context.report_progress(1)
    if job["closeStream"]:
        await close_stream(context)
    return await run_job(job)


transport = {"event_store": MemoryEventStore(), "retry_interval": 100}
server, app = new_server("2", transport, extensions=[Tasks()], log_level="WARNING")
for name in sys.argv[1:]:
    server.tool(name)(call_tool)
serve(with_api_key(app), "warning")
