"""The messages of the 2026 tasks extension, which the Python SDK 2.x does not implement."""

from typing import Any, Literal

from mcp import Method
from mcp.types import RequestParams, Result

IDENTIFIER = "io.modelcontextprotocol/tasks"


class TaskParams(RequestParams):
    task_id: str


class Task(Result):
    task_id: str
    status: str
    created_at: str
    last_updated_at: str
    ttl_ms: int | None


class CreateTaskResult(Task):
    result_type: Literal["task"]


class GetTaskResult(Task):
    result_type: Literal["complete"] = "complete"
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


GET_TASK = Method("tasks/get", TaskParams, GetTaskResult, name_param="taskId")
CANCEL_TASK = Method("tasks/cancel", TaskParams, Result, name_param="taskId")
